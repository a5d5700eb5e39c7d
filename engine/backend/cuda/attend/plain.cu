/* plain.cu: attention in F32, for any shape. A block takes one head, and a thread one key of a tile. */
#include "engine/backend/cuda/attend/splits.cuh"

struct plain_memory {
    reduction counting;
    stored_head values[KEY_TILE];
    float scores[KEY_TILE], weights[KEY_TILE];
};

/* Takes the scores and values of n keys into the running softmax and sums. */
static __device__ __forceinline__ void add_plain_tile(softmax &running, float *sums, plain_memory *shared, int n,
                                                      int dim, bool is_first)
{
    float best = running.best;

    for (int k = 0; k < n; k++)
        best = fmaxf(best, shared->scores[k]);
    if ((int)threadIdx.x < n)
        shared->weights[threadIdx.x] = expf(shared->scores[threadIdx.x] - best);
    __syncthreads();

    const float decay = expf(running.best - best);
    float total = 0;
    for (int k = 0; k < n; k++)
        total += shared->weights[k];
    running = { best, fmaf(running.total, decay, total) };
    for (int d = threadIdx.x; d < dim; d += blockDim.x) {
        float sum = 0;
        for (int k = 0; k < n; k++)
            sum = fmaf(shared->weights[k], store_value(shared->values[k].type, shared->values[k].bytes, dim, d), sum);
        sums[d] = is_first ? sum : fmaf(sums[d], decay, sum);
    }
}

static __global__ void attend_plainly(const __grid_constant__ attend_job j)
{
    SHARED(plain_memory, shared);
    const key_list keys(j, &shared->counting);
    const int dim = j.a.dim, head = blockIdx.x, kv_head = head / (j.a.heads / j.a.kv_heads);
    const float *q = j.q + ((size_t)blockIdx.z * j.a.heads + head) * dim;

    keys.each_split([&](int split, int first, int end) {
        const size_t index = j.split_index(blockIdx.z, head, split);
        softmax running = { -INFINITY, 0 };

        for (int tile = first; tile < end; tile += KEY_TILE) {
            if (const int i = tile + threadIdx.x; i < end) {
                shared->scores[threadIdx.x] = plain_dot(q, keys.head(j, j.keys, i, kv_head), dim) / sqrtf((float)dim);
                shared->values[threadIdx.x] = keys.head(j, j.values, i, kv_head);
            }
            __syncthreads();
            add_plain_tile(running, j.sums + index * dim, shared, min(KEY_TILE, end - tile), dim, tile == first);
            __syncthreads();
        }
        if (threadIdx.x == 0)
            j.softmaxes[index] = running;
    });
    if (is_last_of_its_splits(j) && warp_id() == 0)
        merge_splits(j, (size_t)blockIdx.z * j.a.heads + head, DIV_UP(keys.count, keys.split_length));
}

void launch_attend_plainly(const struct step *s, const attend_job &j)
{
    LAUNCH(s, attend_plainly, split_grid(s, j, j.a.heads, 1), KEY_TILE, sizeof(plain_memory), j);
}
