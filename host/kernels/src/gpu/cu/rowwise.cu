// The small steps between products. In each, blockIdx.x is the row.

DEVICE u32 column() { return blockIdx.y * blockDim.x + threadIdx.x; }

// One block of whole warps for each row.
KERNEL(1024) rms_norm(const float* __restrict__ x, const float* __restrict__ weight,
                      void* __restrict__ out, Type type, u32 width, float epsilon) {
    __shared__ float sums[WARP];
    u64 row = (u64)blockIdx.x * width;
    u32 lane = threadIdx.x % WARP;

    float sum = 0;
    for (u32 i = threadIdx.x; i < width; i += blockDim.x) sum += x[row + i] * x[row + i];
    sum = warp_sum(sum);
    if (lane == 0) sums[threadIdx.x / WARP] = sum;
    __syncthreads();
    sum = warp_sum(lane < blockDim.x / WARP ? sums[lane] : 0.0f);

    float scale = rsqrtf(sum / width + epsilon);
    for (u32 i = threadIdx.x; i < width; i += blockDim.x) {
        store(out, type, row + i, x[row + i] * scale * weight[i]);
    }
}
EXPORT(rms_norm);

// A thread for each pair of the first `heads` heads.
KERNEL(256) rotate(float* x, const u32* positions, const float* frequencies, u32 width, u32 heads,
                   u32 pairs) {
    u32 head = column() / pairs, pair = column() % pairs;
    if (head >= heads) return;
    float angle = (float)positions[blockIdx.x] * frequencies[pair];
    float cosine = cosf(angle), sine = sinf(angle);
    float* at = x + (u64)blockIdx.x * width + head * 2 * pairs + pair;
    float first = at[0], second = at[pairs];
    at[0] = first * cosine - second * sine;
    at[pairs] = first * sine + second * cosine;
}
EXPORT(rotate);

// A row of `x` has `width` gates, and then as many values.
KERNEL(256) gate(const float* x, void* out, Type type, u32 width) {
    if (column() >= width) return;
    const float* at = x + (u64)blockIdx.x * 2 * width + column();
    store(out, type, (u64)blockIdx.x * width + column(), at[0] / (1 + expf(-at[0])) * at[width]);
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
