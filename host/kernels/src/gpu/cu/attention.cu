// Causal attention over pages of f16, on tensor cores. No score outlives its page.
//
// A layer's cache has a block for each page and KV head: 32 keys, then 32 values, with the head
// padded by zeros to D, a multiple of 32. Both are stored in the order in which lanes feed `mma`,
// so a page is copied as it is, and every read is 16 bytes a lane with no conflict.

constexpr u32 PAGE = 32;
// The queries that a warp computes together.
constexpr u32 QUERIES = 16;
constexpr u32 PREFILL_WARPS = 4;

// These three are built in attention.rs.
struct Heads {
    u32 query, kv, dim, padded;

    DEVICE u32 group() const { return query / kv; }
    DEVICE u64 width() const { return (query + 2 * kv) * dim; }
    // Where a block starts, in f16s.
    DEVICE u64 block(u32 page, u32 head) const { return ((u64)page * kv + head) * 2 * PAGE * padded; }
};
// A row's position, and where its sequence begins in the list of pages.
struct Row {
    u32 position, pages;
};
// A stretch of a run's queries, which are counted row by row over the heads of one group.
struct Tile {
    u32 first_row, first_query, queries;
};

// The first position that a query sees.
DEVICE u32 window_start(u32 position, u32 window) { return position < window ? 0 : position + 1 - window; }

// A thread for each dimension of each KV head, and blockIdx.x for the row.
KERNEL(256) store_kv(const float* qkv, u16* cache, const Row* rows, const u32* pages, Heads heads) {
    u32 column = blockIdx.y * blockDim.x + threadIdx.x;
    u32 head = column / heads.dim, d = column % heads.dim;
    if (head >= heads.kv) return;
    Row row = rows[blockIdx.x];
    u32 slot = row.position % PAGE;
    u16* keys = cache + heads.block(pages[row.pages + row.position / PAGE], head);
    u16* values = keys + PAGE * heads.padded;
    const float* key = qkv + blockIdx.x * heads.width() + heads.query * heads.dim + column;

    keys[(d / 32 * PAGE + slot) * 32 + d % 32] = to_f16(saturate_f16(*key));
    // A lane's eight scores are those of slots 8j + 2t and 8j + 2t + 1, so these lie together.
    u32 order = slot % 8 / 2 * 8 + slot / 8 * 2 + slot % 2;
    values[d * PAGE + order] = to_f16(saturate_f16(key[heads.kv * heads.dim]));
}
EXPORT(store_kv);

// A lane's share of sixteen queries. Lane 4g + t has queries g and g + 8, here `q` = 0 and 1.
template <u32 D>
struct Attention {
    // The size of a block, in uint4s.
    static constexpr u32 BLOCK = 2 * PAGE * D / 8;

    u32 query[D / 16][4];
    // The weighted sums: [m][2q + e] is dimension 8m + 2t + e.
    float sums[D / 8][4];
    // The highest score so far, in powers of two, and this lane's part of the sum of weights.
    float top[2], total[2];
    float scale;
    u32 window;

    static DEVICE void start_block(uint4* to, const u16* from) {
        for (u32 i = threadIdx.x; i < BLOCK; i += blockDim.x) start_copy(to + i, (const uint4*)from + i);
    }

    DEVICE void begin(u32 q, const float* source, u32 dim, float score_scale, u32 positions_seen) {
        auto at = [&](u32 d) { return d < dim ? saturate_f16(source[d]) : 0.0f; };
#pragma unroll
        for (u32 i = 0; i < D / 8; i++) {
            // A product may take the dimensions in any order, if both sides agree.
            u32 d = i / 4 * 32 + threadIdx.x % 4 * 8 + i % 4 * 2;
            query[i / 2][i % 2 * 2 + q] = to_f16_pair(at(d), at(d + 1));
            sums[i][2 * q] = sums[i][2 * q + 1] = 0;
        }
        // Finite, so that a page with nothing to see gives weights of zero.
        top[q] = -1e30f;
        total[q] = 0;
        scale = 1.44269504f * score_scale;
        window = positions_seen;
    }

    // Takes in the page that starts at position `first`. Each query sees its window of positions.
    // Past `last`, the page holds the leavings of other sequences, which may be NaN.
    DEVICE void add(const uint4* block, u32 first, const u32 (&position)[2], u32 last) {
        u32 lane = threadIdx.x % WARP, own = first + lane % 4 * 2;
        // [j][2q + e] is for position own + 8j + e.
        float scores[4][4] = {};
#pragma unroll
        for (u32 i = 0; i < D / 8; i++) {
            uint4 key = block[i * WARP + lane];
            mma(scores[i % 4], query[i / 4 * 2], key.x, key.y);
            mma(scores[i % 4], query[i / 4 * 2 + 1], key.z, key.w);
        }

        u32 weights[2][4];
        float shrink[2];
#pragma unroll
        for (u32 q = 0; q < 2; q++) {
            float highest = top[q];
            u32 reach = position[q] - window_start(position[q], window);
#pragma unroll
            for (u32 i = 0; i < 8; i++) {
                float& score = scores[i / 2][2 * q + i % 2];
                // For a later position, the difference wraps around.
                score = position[q] - (own + i / 2 * 8 + i % 2) <= reach ? score * scale : -INFINITY;
                highest = fmaxf(highest, score);
            }
            highest = fmaxf(highest, __shfl_xor_sync(FULL_WARP, highest, 1));
            highest = fmaxf(highest, __shfl_xor_sync(FULL_WARP, highest, 2));
            shrink[q] = exp2f(top[q] - highest);
            top[q] = highest;
            total[q] *= shrink[q];
#pragma unroll
            for (u32 j = 0; j < 4; j++) {
                float low = exp2f(scores[j][2 * q] - highest);
                float high = exp2f(scores[j][2 * q + 1] - highest);
                total[q] += low + high;
                weights[j / 2][j % 2 * 2 + q] = to_f16_pair(low, high);
            }
        }

        u32 stored[4];
#pragma unroll
        for (u32 j = 0; j < 4; j++) {
            stored[j] = own + 8 * j < last ? 0xffffffffu : own + 8 * j == last ? 0xffffu : 0;
        }
#pragma unroll
        for (u32 m = 0; m < D / 8; m++) {
            uint4 value = block[BLOCK / 2 + m * WARP + lane];
#pragma unroll
            for (u32 i = 0; i < 4; i++) sums[m][i] *= shrink[i / 2];
            mma(sums[m], weights[0], value.x & stored[0], value.y & stored[1]);
            mma(sums[m], weights[1], value.z & stored[2], value.w & stored[3]);
        }
    }

    DEVICE float whole_total(u32 q) const {
        float half = total[q] + __shfl_xor_sync(FULL_WARP, total[q], 1);
        return half + __shfl_xor_sync(FULL_WARP, half, 2);
    }

    // Calls write(dimension, sum) for this lane's share of a query.
    template <typename Write>
    DEVICE void each_sum(u32 q, Write write) const {
#pragma unroll
        for (u32 i = 0; i < D / 4; i++) {
            write(i / 2 * 8 + threadIdx.x % 4 * 2 + i % 2, sums[i / 2][2 * q + i % 2]);
        }
    }
};

// One warp takes one of the `chosen` rows (x), up to sixteen heads of a group (y), and every
// gridDim.z-th page. So the grid does not depend on the context's length, as a graph needs.
// It leaves a part for each head: D sums, their top score and their total weight.
template <u32 D>
DEVICE void decode(const float* qkv, const u16* cache, const Row* rows, const u32* pages,
                   const u32* chosen, float* parts, Heads heads, float scale, u32 window) {
    __shared__ uint4 block[Attention<D>::BLOCK];
    u32 index = chosen[blockIdx.x], kv_head = blockIdx.y % heads.kv;
    Row row = rows[index];
    if (blockIdx.z > row.position / PAGE) return;

    Attention<D> attention;
    u32 member = blockIdx.y / heads.kv * QUERIES + threadIdx.x / 4, head[2];
#pragma unroll
    for (u32 q = 0; q < 2; q++) {
        // Spare queries repeat the last one.
        head[q] = kv_head * heads.group() + min(member + 8 * q, heads.group() - 1);
        attention.begin(q, qkv + index * heads.width() + head[q] * heads.dim, heads.dim, scale, window);
    }
    const u32 position[2] = {row.position, row.position};
    for (u32 page = blockIdx.z; page <= row.position / PAGE; page += gridDim.z) {
        if (page < window_start(row.position, window) / PAGE) continue;
        attention.start_block(block, cache + heads.block(pages[row.pages + page], kv_head));
        finish_copies();
        __syncthreads();
        attention.add(block, page * PAGE, position, row.position);
        __syncthreads();
    }
#pragma unroll
    for (u32 q = 0; q < 2; q++) {
        float total = attention.whole_total(q);
        if (member + 8 * q >= heads.group()) continue;
        float* part = parts + (((u64)blockIdx.x * heads.query + head[q]) * gridDim.z + blockIdx.z) * (D + 2);
        attention.each_sum(q, [&](u32 d, float sum) { part[d] = sum; });
        if (threadIdx.x % 4 == 0) {
            part[D] = attention.top[q];
            part[D + 1] = total;
        }
    }
}

// Joins the parts of one chosen row (x) and head (y), with a thread for each dimension.
KERNEL(128) merge_parts(const float* __restrict__ parts, const Row* rows, const u32* chosen, void* out,
                        Type type, u32 splits, Heads heads) {
    u32 index = chosen[blockIdx.x], size = heads.padded + 2;
    u32 used = min(splits, rows[index].position / PAGE + 1);
    parts += ((u64)blockIdx.x * heads.query + blockIdx.y) * splits * size;

    float top = -INFINITY, sum = 0, total = 0;
#pragma unroll 8
    for (u32 i = 0; i < used; i++) top = fmaxf(top, parts[i * size + heads.padded]);
#pragma unroll 8
    for (u32 i = 0; i < used; i++) {
        const float* part = parts + i * size;
        float weight = exp2f(part[heads.padded] - top);
        sum += weight * part[threadIdx.x];
        total += weight * part[heads.padded + 1];
    }
    store(out, type, ((u64)index * heads.query + blockIdx.y) * heads.dim + threadIdx.x, sum / total);
}
EXPORT(merge_parts);

// A block takes one tile (x) and KV head (y). Its warps share each page, and the next one is on
// its way while they compute.
template <u32 D>
DEVICE void prefill(const float* qkv, const u16* cache, const Row* rows, const u32* pages,
                    const Tile* tiles, void* out, Type type, Heads heads, float scale, u32 window) {
    __shared__ uint4 blocks[2][Attention<D>::BLOCK];
    Tile tile = tiles[blockIdx.x];
    Row start = rows[tile.first_row];
    u32 last = start.position + (tile.first_query + tile.queries - 1) / heads.group();
    u32 first_page = window_start(start.position + tile.first_query / heads.group(), window) / PAGE;
    auto block_of = [&](u32 page) { return cache + heads.block(pages[start.pages + page], blockIdx.y); };

    Attention<D> attention;
    attention.start_block(blocks[first_page % 2], block_of(first_page));
    u32 own = threadIdx.x / WARP * QUERIES + threadIdx.x % WARP / 4, row[2], head[2], position[2];
#pragma unroll
    for (u32 q = 0; q < 2; q++) {
        // Spare queries repeat the last one.
        u32 query = tile.first_query + min(own + 8 * q, tile.queries - 1);
        row[q] = tile.first_row + query / heads.group();
        position[q] = start.position + query / heads.group();
        head[q] = blockIdx.y * heads.group() + query % heads.group();
        attention.begin(q, qkv + row[q] * heads.width() + head[q] * heads.dim, heads.dim, scale, window);
    }
    for (u32 page = first_page; page <= last / PAGE; page++) {
        finish_copies();
        __syncthreads();
        if (page < last / PAGE) attention.start_block(blocks[(page + 1) % 2], block_of(page + 1));
        attention.add(blocks[page % 2], page * PAGE, position, last);
    }
#pragma unroll
    for (u32 q = 0; q < 2; q++) {
        float share = 1 / attention.whole_total(q);
        if (own + 8 * q >= tile.queries) continue;
        u64 at = ((u64)row[q] * heads.query + head[q]) * heads.dim;
        attention.each_sum(q, [&](u32 d, float sum) {
            if (d < heads.dim) store(out, type, at + d, sum * share);
        });
    }
}

#define FOR_HEADS_OF(D)                                                                              \
    KERNEL(WARP) decode_##D(const float* qkv, const u16* cache, const Row* rows, const u32* pages,   \
                            const u32* chosen, float* parts, Heads heads, float scale, u32 window) { \
        decode<D>(qkv, cache, rows, pages, chosen, parts, heads, scale, window);                     \
    }                                                                                                \
    EXPORT(decode_##D);                                                                              \
    KERNEL(PREFILL_WARPS * WARP) prefill_##D(const float* qkv, const u16* cache, const Row* rows,    \
                                             const u32* pages, const Tile* tiles, void* out,         \
                                             Type type, Heads heads, float scale, u32 window) {      \
        prefill<D>(qkv, cache, rows, pages, tiles, out, type, heads, scale, window);                 \
    }                                                                                                \
    EXPORT(prefill_##D)

FOR_HEADS_OF(32);
FOR_HEADS_OF(64);
FOR_HEADS_OF(96);
FOR_HEADS_OF(128);
