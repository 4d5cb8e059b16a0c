// The small steps between products. In each, blockIdx.x is the row.

DEVICE u32 column() { return blockIdx.y * blockDim.x + threadIdx.x; }

// What brings a row to a mean square of one. A block of whole warps computes it together.
DEVICE float unit_scale(const float* row, u32 width, float epsilon) {
    __shared__ float sums[WARP];
    u32 lane = threadIdx.x % WARP;

    float sum = 0;
    for (u32 i = threadIdx.x; i < width; i += blockDim.x) sum += row[i] * row[i];
    sum = warp_sum(sum);
    if (lane == 0) sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    sum = warp_sum(lane < blockDim.x / WARP ? sums[lane] : 0.0f);
    return rsqrtf(sum / width + epsilon);
}

// One block for each row.
KERNEL(1024) rms_norm(const float* __restrict__ x, const float* __restrict__ weight,
                      void* __restrict__ out, Type type, u32 width, float epsilon) {
    u64 row = (u64)blockIdx.x * width;
    float scale = unit_scale(x + row, width, epsilon);
    for (u32 i = threadIdx.x; i < width; i += blockDim.x) {
        store(out, type, row + i, x[row + i] * scale * weight[i]);
    }
}
EXPORT(rms_norm);

// The same, added to `out`.
KERNEL(1024) add_normed(const float* x, const float* weight, float* out, u32 width, float epsilon) {
    u64 row = (u64)blockIdx.x * width;
    float scale = unit_scale(x + row, width, epsilon);
    for (u32 i = threadIdx.x; i < width; i += blockDim.x) out[row + i] += x[row + i] * scale * weight[i];
}
EXPORT(add_normed);

// One block for each row and head (y), in place. Each head has weights of its own.
KERNEL(WARP) norm_heads(float* x, const float* weights, u32 width, u32 dim, float epsilon) {
    float* head = x + (u64)blockIdx.x * width + blockIdx.y * dim;
    float scale = unit_scale(head, dim, epsilon);
    for (u32 i = threadIdx.x; i < dim; i += blockDim.x) head[i] *= scale * weights[blockIdx.y * dim + i];
}
EXPORT(norm_heads);

// A thread for each pair of the first `heads` heads.
KERNEL(256) rotate(float* x, const u32* positions, const float* frequencies, u32 width, u32 heads,
                   u32 dim, u32 pairs, float gain) {
    u32 head = column() / pairs, pair = column() % pairs;
    if (head >= heads) return;
    float angle = (float)positions[blockIdx.x] * frequencies[pair];
    float cosine = cosf(angle) * gain, sine = sinf(angle) * gain;
    float* at = x + (u64)blockIdx.x * width + head * dim + pair;
    float first = at[0], second = at[pairs];
    at[0] = first * cosine - second * sine;
    at[pairs] = first * sine + second * cosine;
}
EXPORT(rotate);

// Numbered as in rowwise.rs.
enum Gate : u32 { SILU, GELU_TANH, GELU_ERF };

DEVICE float activate(Gate kind, float x) {
    if (kind == GELU_ERF) return 0.5f * x * (1 + erff(x * 0.70710678f));
    return x / (1 + expf(kind == SILU ? -x : -1.5957691f * x * (1 + 0.044715f * x * x)));
}

// A row of `x` has `width` gates, and then as many values.
KERNEL(256) gate(const float* x, void* out, Type type, u32 width, Gate kind) {
    if (column() >= width) return;
    const float* at = x + (u64)blockIdx.x * 2 * width + column();
    store(out, type, (u64)blockIdx.x * width + column(), activate(kind, at[0]) * at[width]);
}
EXPORT(gate);

KERNEL(256) add_bias(float* x, const float* bias, u32 width) {
    if (column() < width) x[(u64)blockIdx.x * width + column()] += bias[column()];
}
EXPORT(add_bias);

// Writes or adds the rows of `x` to wider ones, from the column `first`.
KERNEL(256) place(const float* x, float* out, u32 width, u32 out_width, u32 first, u32 add) {
    if (column() >= width) return;
    float* at = out + (u64)blockIdx.x * out_width + first + column();
    *at = x[(u64)blockIdx.x * width + column()] + (add ? *at : 0.0f);
}
EXPORT(place);
