#include "engine/plan/speed.h"

#include <math.h>

/* Shares of the peaks that good code reaches. */
#define CARD_MEMORY_SHARE 0.85
#define RAM_SHARE 0.6
#define EXCHANGE_SHARE 0.4 /* of a link, by data that goes through the host */
#define UPLOAD_SHARE 0.9

#define MULTIPROCESSOR_MACS 0.45e12 /* a second */
#define CORE_MACS 0.15e12
#define CORE_BYTES 15e9
#define DISK_BYTES 2e9
#define LAYER_S 45e-6    /* launches, and attention */
#define EXCHANGE_S 20e-6 /* before the first byte */
#define CACHE_KNEE 0.057 /* so that 14% of the experts serve 74% of the reads, as in a published trace */

/* What something costs a decoded token, and a pass of the prompt. */
struct seconds {
    double token, pass;
};

struct job {
    const struct model *model;
    const struct model_info *info;
    const struct model_plan *plan;
    const struct hardware *hw;
    int rows; /* in a pass */
};

/* For one row. The arithmetic that stays on the cards is taken to be spread among them as its bytes are. */
static double card_macs(const struct job *j, uint64_t read_bytes)
{
    return (double)(j->info->layer_macs - j->plan->hosted_macs) * (double)read_bytes /
           (double)(j->info->decode_bytes - j->plan->hosted_read_bytes);
}

/* For a byte of weights of which `bytes` should stay in RAM. */
static double host_byte_s(const struct hardware *hw, uint64_t bytes)
{
    const double resident = fmin(1, (double)hw->ram_bytes / (double)bytes);

    return resident / fmin(hw->ram_gb_s * 1e9 * RAM_SHARE, hw->threads * CORE_BYTES) + (1 - resident) / DISK_BYTES;
}

/* A pass reads all those bytes, and each of its rows takes that many multiply-adds. */
static double host_pass_s(const struct job *j, uint64_t bytes, double macs)
{
    return fmax((double)bytes * host_byte_s(j->hw, bytes), j->rows * macs / (j->hw->threads * CORE_MACS));
}

static struct seconds on_host(const struct job *j)
{
    return (struct seconds){ (double)j->info->decode_bytes * host_byte_s(j->hw, j->info->weight_bytes),
                             host_pass_s(j, j->info->weight_bytes, (double)j->info->layer_macs) };
}

/* Each layer adds up two rows among the ranks, and each stage hands four streams on. */
static struct seconds exchanges(const struct job *j, const struct card *card, int layers)
{
    const struct mesh mesh = j->plan->mesh;
    const double row_s = (double)j->info->width * sizeof(float) / (card->link_gb_s * 1e9 * EXCHANGE_SHARE);
    const int sums = mesh.tp > 1 ? 2 * layers : 0, hops = mesh.stages > 1;

    return (struct seconds){ sums * (EXCHANGE_S + mesh.tp * row_s) + hops * (EXCHANGE_S + STREAMS * row_s),
                             j->rows * row_s * (sums * 2.0 * (mesh.tp - 1) / mesh.tp + hops * STREAMS) };
}

static struct seconds on_card(const struct job *j, const struct budget *b, const struct card *card)
{
    const int layers = b->end_layer - b->first_layer;
    const double bytes_per_s = card->memory_gb_s * 1e9 * CARD_MEMORY_SHARE;
    struct seconds s = exchanges(j, card, layers);

    s.token += layers * LAYER_S + (double)b->paced_bytes / bytes_per_s;
    s.pass += layers * LAYER_S + (double)b->weight_bytes / bytes_per_s +
              j->rows * card_macs(j, b->paced_bytes) / (card->multiprocessors * MULTIPROCESSOR_MACS);
    return s;
}

static struct seconds stage_seconds(const struct job *j, int stage, const struct card cards[])
{
    struct seconds slowest = { 0 };

    for (int r = stage * j->plan->mesh.tp; r < (stage + 1) * j->plan->mesh.tp; r++) {
        const struct seconds s = on_card(j, model_budget(j->model, r), &cards[r]);

        slowest = (struct seconds){ fmax(slowest.token, s.token), fmax(slowest.pass, s.pass) };
    }
    return slowest;
}

/* The host computes what the cache lacks, and only that has to stay in its RAM. A pass that is long enough takes those
 * experts to the cards instead, over the links of all the stage's ranks. */
static struct seconds hosted_experts(const struct job *j, const struct card *card)
{
    const struct model_plan *plan = j->plan;
    const uint64_t absent_bytes = plan->hosted_bytes - MIN(plan->hosted_bytes, plan->cache_bytes);
    const double absent = (double)absent_bytes / (double)plan->hosted_bytes, macs = (double)plan->hosted_macs;
    const double misses = CACHE_KNEE * absent / (1 - absent + CACHE_KNEE * absent);
    const double ram_byte_s = host_byte_s(j->hw, absent_bytes);
    const double card_byte_s = 1 / (card->memory_gb_s * 1e9 * CARD_MEMORY_SHARE);
    const double link_byte_s = 1 / (plan->mesh.tp * card->link_gb_s * 1e9 * UPLOAD_SHARE);
    const double all_on_cards_s = j->rows * macs / (plan->mesh.tp * card->multiprocessors * MULTIPROCESSOR_MACS);
    const bool streams = !plan->hosting.fixed && plan->hosting.stream_rows && j->rows >= plan->hosting.stream_rows;

    return (struct seconds){
        .token = (double)plan->hosted_read_bytes * (misses * ram_byte_s + (1 - misses) * card_byte_s) +
                 (j->info->layers - plan->first_hosted_layer) * EXCHANGE_S,
        .pass = streams ? (double)absent_bytes * fmax(link_byte_s, ram_byte_s) + all_on_cards_s
                        : fmax(host_pass_s(j, absent_bytes, absent * macs), (1 - absent) * all_on_cards_s),
    };
}

/* A token goes through the stages in turn. A prompt's passes follow each other at the pace of the slowest. */
struct speed speed_estimate(const struct model *model, const struct model_plan *plan, const struct card cards[],
                            const struct hardware *hw, int prompt_tokens)
{
    const int passes = DIV_UP(prompt_tokens, MIN(plan->pass_rows, plan->chunk));
    const struct job j = { model, model_info(model), plan, hw, DIV_UP(prompt_tokens, passes) };
    struct seconds all = !cards               ? on_host(&j)
                         : plan->hosted_bytes ? hosted_experts(&j, &cards[mesh_root(plan->mesh)])
                                              : (struct seconds){ 0 };
    double beat_s = all.pass;

    for (int stage = 0; cards && stage < plan->mesh.stages; stage++) {
        const struct seconds s = stage_seconds(&j, stage, cards);

        all = (struct seconds){ all.token + s.token, all.pass + s.pass };
        beat_s = fmax(beat_s, plan->mesh.stages > 1 ? s.pass : all.pass);
    }
    return (struct speed){ 1 / all.token, prompt_tokens / (all.pass + (passes - 1) * beat_s) };
}
