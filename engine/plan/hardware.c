#include "engine/plan/hardware.h"

#include <math.h>
#include <string.h>

#include "base/clock.h"
#include "base/log.h"
#include "engine/backend/cpu/host.h"
#include "engine/plan/catalogue.h"

#define DRIVER_BYTES ((uint64_t)768 << 20) /* an allowance for what the driver and our kernels take of a card */
#define USUAL_LINK_GB_S 25.0               /* PCIe 4 with sixteen lanes */
#define USUAL_RAM_GB_S 90.0                /* two channels of DDR5 */
#define GB_S_FOR_A_CORE 6                  /* a described host has cores to match its memory */
#define PROBE_BYTES (4 << 20)
#define PROBE_TRIES 4

bool hardware_open(struct hardware *hw, const struct hardware_options *given, const struct team_options *bounds,
                   struct error *err)
{
    *hw = (struct hardware){ *given, bounds, given->ram_bytes, given->ram_gb_s, .threads = bounds->device.threads };
    if (!hw->ram_bytes)
        hw->ram_bytes = hardware_is_live(hw) ? host_free_bytes("") : host_total_bytes("");
    if (!hw->ram_gb_s)
        hw->ram_gb_s = USUAL_RAM_GB_S;
    if (!hw->threads)
        hw->threads = given->cards ? (int)ceil(hw->ram_gb_s / GB_S_FOR_A_CORE) : host_threads("");
    return !given->cards || catalogue_read(hw->described, &hw->n_described, MAX_RANKS, given->cards, err) ||
           error_prefix(err, "--cards");
}

bool hardware_is_live(const struct hardware *hw)
{
    return !hw->given.idle && !hw->given.cards && !hw->given.ram_bytes;
}

/* ---- Cards */

/* Links' rates differ by powers of two. Rounding to one keeps the placement, and so the checkpoints, the same from one
 * start to the next. */
static double nearest_link(double gb_s)
{
    return USUAL_LINK_GB_S * exp2(round(log2(gb_s / USUAL_LINK_GB_S)));
}

static bool time_link(struct card *card, struct device *dev, struct error *err)
{
    void *from = dev->pin(dev, PROBE_BYTES, err), *to = from ? dev->alloc(dev, PROBE_BYTES, err) : NULL;
    double least_ms = INFINITY;

    if (!to)
        return err->code == ERR_TOO_LARGE; /* then no plan will use it */
    memset(from, 0, PROBE_BYTES);
    for (int i = 0; i < PROBE_TRIES; i++) {
        const double began_ms = clock_ms();

        dev->upload(dev, to, from, PROBE_BYTES);
        if (!dev->finish(dev, err))
            return false;
        least_ms = fmin(least_ms, clock_ms() - began_ms);
    }
    card->link_gb_s = nearest_link(PROBE_BYTES / least_ms / 1e6);
    return true;
}

static bool measure(struct card *card, const struct hardware *hw, struct error *err)
{
    struct device *dev = cuda_open(&(struct device_options){ .kind = DEVICE_CUDA, .gpu = card->gpu }, err);

    if (!dev)
        return false;
    card->free_bytes = dev->free_bytes(dev);
    bool ok = dev->finish(dev, err) && (hw->given.link_gb_s || time_link(card, dev, err));
    dev->close(dev);
    return ok;
}

static bool find_card(struct card *card, const struct hardware *hw, int gpu, struct error *err)
{
    if (hw->given.cards && gpu >= hw->n_described)
        return error_set(err, gpu ? ERR_INVALID : ERR_NOT_FOUND,
                         "there is no card %d among the %d that --cards describes", gpu, hw->n_described);
    if (hw->given.cards)
        *card = hw->described[gpu];
    else if (!cuda_describe(card, gpu, err))
        return false;
    card->free_bytes = card->total_bytes - MIN(card->total_bytes, DRIVER_BYTES);
    card->link_gb_s = hw->given.link_gb_s ? hw->given.link_gb_s : USUAL_LINK_GB_S;
    return !hardware_is_live(hw) || measure(card, hw, err);
}

/* The first card and those that are named must be usable. Of the others, one that is not is passed over. */
static void survey_next(struct hardware *hw)
{
    const struct team_options *b = hw->bounds;
    const int i = hw->n_asked++;
    struct error err;

    if (b->n_gpus && i == b->n_gpus)
        error_format(&hw->no_more, ERR_INVALID, "--gpus names %d", b->n_gpus);
    else if (i == MAX_RANKS)
        error_format(&hw->no_more, ERR_INVALID, "dsd looks at %d cards at most", MAX_RANKS);
    else if (find_card(&hw->cards[hw->n_cards], hw, b->n_gpus ? b->gpus[i] : b->device.gpu + i, &err))
        hw->n_cards++;
    else if (i == 0 || b->n_gpus || err.code == ERR_INVALID || !cuda_has_card(b->device.gpu + i))
        hw->no_more = err;
    else
        log_warn("passing over card %d: %s", b->device.gpu + i, err.msg);
}

bool hardware_survey(struct hardware *hw, int n)
{
    while (hw->n_cards < n && !hw->no_more.code)
        survey_next(hw);
    return hw->n_cards >= n;
}

void hardware_release(const struct hardware *hw, const struct card kept[], int n_kept)
{
    for (int i = 0; hardware_is_live(hw) && i < hw->n_cards; i++) {
        bool is_kept = false;

        for (int k = 0; k < n_kept; k++)
            is_kept |= kept[k].gpu == hw->cards[i].gpu;
        if (!is_kept)
            cuda_release(hw->cards[i].gpu);
    }
}
