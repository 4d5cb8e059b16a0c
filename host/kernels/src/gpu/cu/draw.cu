// Runs a list of operations on each row of logits, a block to a row. draw/program.rs writes the
// lists and reads the answers.
//
// Probabilities are added up as integers, so no result depends on the order of the threads.

// As `Code` in draw/program.rs.
enum Code {
    END, CHECK, LOG_SUM_EXP, TOP, GET, LIKELIEST, DRAW, HOLD,
    BIAS, KEEP, REPETITION, FREQUENCY, SCALE, TOP_K, TOP_P, MIN_P, MASK
};

constexpr u32 MAX_THREADS = 1024, GROUP = 32;
// How many loads a thread has under way at once.
constexpr u32 LOADS = 8;
constexpr u32 TOKEN_BITS = 22, DIGIT_BITS = 11, DIGITS = 5, BINS = 1u << DIGIT_BITS;
constexpr u32 SIGN = 0x80000000u, INFINITE = 0x7f800000u, REMOVED = SIGN | INFINITE;
constexpr u64 NO_RANK = ~(u64)0;
// The weight of the likeliest token: 2^40.
constexpr float FULL_WEIGHT = 1099511627776.0f;
constexpr float BOUND = 1e30f;

struct Scratch {
    u64 threads[MAX_THREADS], groups[MAX_THREADS / GROUP], block;
    // Halves of 64-bit sums, since shared memory has a fast atomic addition for 32 bits only.
    u32 low[BINS], high[BINS];
    u32 found;
};

DEVICE float removed() { return __uint_as_float(REMOVED); }
DEVICE bool remains(float logit) { return __float_as_uint(logit) != REMOVED; }
DEVICE float bounded(float x) { return x > BOUND ? BOUND : x < -BOUND ? -BOUND : x; }

// Rises from the likeliest token to the least likely, and among equals by id. NaN is infinity.
DEVICE u64 rank_of(u32 token, float logit) {
    u32 bits = __float_as_uint(logit), size = bits & ~SIGN;
    bits = size > INFINITE ? INFINITE : size == 0 ? 0 : bits;
    return (u64)(bits & SIGN ? bits : bits ^ ~SIGN) << TOKEN_BITS | token;
}

DEVICE u32 token_of(u64 rank) { return (u32)rank & ((1u << TOKEN_BITS) - 1); }

DEVICE float logit_of(u64 rank) {
    u32 key = (u32)(rank >> TOKEN_BITS);
    return __uint_as_float(key & SIGN ? key : key ^ ~SIGN);
}

DEVICE u64 weight_of(float logit, float largest) {
    return (u64)(expf(logit - largest) * FULL_WEIGHT);
}

DEVICE u64 from_one_to(u64 most, u64 x) { return x < 1 ? 1 : x > most ? most : x; }

// Every thread of the block calls each method, with the same arguments, and gets the same result.
struct Row {
    Scratch& scratch;
    // The model's own logits until the first change, and `work` from then on.
    const float* values;
    float* work;
    u32 vocab;
    // The rank of the likeliest token, if it was found since the last change.
    u64 best;

    template <class Combine> DEVICE u64 reduce(u64 own, Combine combine) {
        u32 thread = threadIdx.x, threads = blockDim.x, groups = (threads + GROUP - 1) / GROUP;
        scratch.threads[thread] = own;
        __syncthreads();
        if (thread < groups) {
            for (u32 other = thread + groups; other < threads; other += groups)
                own = combine(own, scratch.threads[other]);
            scratch.groups[thread] = own;
        }
        __syncthreads();
        if (thread == 0) {
            for (u32 group = 1; group < groups; group++) own = combine(own, scratch.groups[group]);
            scratch.block = own;
        }
        __syncthreads();
        return scratch.block;
    }

    DEVICE u64 add_up(u64 own) {
        return reduce(own, [](u64 a, u64 b) { return a + b; });
    }

    // Shows each token of a range to one thread.
    template <class Visit> DEVICE void each(u32 first, u32 end, Visit visit) {
        u32 stride = blockDim.x;
        for (u32 start = first + threadIdx.x; start < end; start += LOADS * stride) {
            float logits[LOADS];
            for (u32 i = 0; i < LOADS; i++)
                logits[i] = start + i * stride < end ? values[start + i * stride] : 0.0f;
            for (u32 i = 0; i < LOADS; i++)
                if (start + i * stride < end) visit(start + i * stride, logits[i]);
        }
    }

    template <class Term> DEVICE u64 sum(u32 first, u32 end, Term term) {
        u64 own = 0;
        each(first, end, [&](u32 token, float logit) { own += term(token, logit); });
        return add_up(own);
    }

    DEVICE u64 likeliest() {
        if (best == NO_RANK) {
            auto lower = [](u64 a, u64 b) { return a < b ? a : b; };
            u64 own = NO_RANK;
            each(0, vocab, [&](u32 token, float logit) { own = lower(own, rank_of(token, logit)); });
            best = reduce(own, lower);
        }
        return best;
    }

    DEVICE u64 weigh(u32 first, u32 end) {
        float largest = logit_of(likeliest());
        return sum(first, end, [=](u32, float logit) { return weight_of(logit, largest); });
    }

    // The first index at which a running sum reaches `need`, from which what came before is taken.
    template <class Sum> DEVICE u32 bisect(u32 end, u64& need, Sum sum_between) {
        u32 first = 0;
        while (end - first > 1) {
            u32 middle = first + (end - first) / 2;
            u64 before = sum_between(first, middle);
            if (before >= need) {
                end = middle;
            } else {
                first = middle;
                need -= before;
            }
        }
        return first;
    }

    DEVICE u64 sum_bins(u32 first, u32 end) {
        u64 own = 0;
        for (u32 bin = first + threadIdx.x; bin < end; bin += blockDim.x)
            own += (u64)scratch.high[bin] << 32 | scratch.low[bin];
        return add_up(own);
    }

    // The rank up to which the tokens weigh `share(total)`, found a digit at a time with no sorting.
    template <class Weight, class Share> DEVICE u64 cutoff(Weight weight, Share share) {
        u64 prefix = 0, need = 0;
        for (u32 shift = (DIGITS - 1) * DIGIT_BITS;; shift -= DIGIT_BITS) {
            for (u32 bin = threadIdx.x; bin < BINS; bin += blockDim.x)
                scratch.low[bin] = scratch.high[bin] = 0;
            __syncthreads();
            each(0, vocab, [&](u32 token, float logit) {
                u64 digits = rank_of(token, logit) >> shift;
                if (digits >> DIGIT_BITS != prefix || !remains(logit)) return;
                u64 amount = weight(logit);
                u32 bin = (u32)digits % BINS, low = (u32)amount, high = (u32)(amount >> 32);
                if (low && atomicAdd(&scratch.low[bin], low) + low < low) high++;
                if (high) atomicAdd(&scratch.high[bin], high);
            });
            __syncthreads();
            if (need == 0) {
                u64 total = sum_bins(0, BINS);
                need = from_one_to(total, share(total));
            }
            u32 bin = bisect(BINS, need, [&](u32 first, u32 end) { return sum_bins(first, end); });
            prefix = prefix << DIGIT_BITS | bin;
            if (sum_bins(bin, bin + 1) == need || shift == 0) return ((prefix + 1) << shift) - 1;
        }
    }

    DEVICE u64 cutoff_after(u32 count) {
        if (count == 1) return likeliest();
        return cutoff([](float) { return (u64)1; }, [=](u64) { return (u64)count; });
    }

    // Replaces each logit that remains.
    template <class Change> DEVICE void map(Change change) {
        each(0, vocab, [&](u32 token, float logit) {
            work[token] = remains(logit) ? change(token, logit) : logit;
        });
        values = work;
        best = NO_RANK;
        __syncthreads();
    }

    DEVICE void cut(u64 last) {
        map([=](u32 token, float logit) { return rank_of(token, logit) <= last ? logit : removed(); });
    }

    DEVICE void hold() {
        if (values != work) map([](u32, float logit) { return logit; });
    }

    // Applies pairs of a token and an amount, sorted by token. One thread takes all of a token's.
    template <class Change> DEVICE void scatter(const u32* pairs, u32 count, Change change) {
        hold();
        for (u32 first = threadIdx.x; first < count; first += blockDim.x) {
            u32 token = pairs[2 * first];
            if (first > 0 && pairs[2 * first - 2] == token) continue;
            float logit = work[token];
            for (u32 at = first; at < count && pairs[2 * at] == token && remains(logit); at++)
                logit = change(logit, __uint_as_float(pairs[2 * at + 1]));
            work[token] = logit;
        }
        best = NO_RANK;
        __syncthreads();
    }

    // Whether a token that remains is among the bits of a mask.
    DEVICE bool any_in(const u32* mask) {
        return 0 < sum(0, vocab, [=](u32 token, float logit) {
            return remains(logit) && mask[token / 32] >> token % 32 & 1;
        });
    }

    DEVICE void keep(const u32* mask) {
        map([=](u32 token, float logit) {
            return mask[token / 32] >> token % 32 & 1 ? logit : removed();
        });
    }

    // Writes how many of the `count` likeliest tokens remain, then each with its logit, in no order.
    DEVICE void top(u32 count, u32* out) {
        u64 last = cutoff_after(count);
        if (threadIdx.x == 0) scratch.found = 0;
        __syncthreads();
        each(0, vocab, [&](u32 token, float logit) {
            if (rank_of(token, logit) > last || !remains(logit)) return;
            u32 at = atomicAdd(&scratch.found, 1u);
            if (at >= count) return;
            out[1 + 2 * at] = token;
            out[2 + 2 * at] = __float_as_uint(logit);
        });
        __syncthreads();
        if (threadIdx.x == 0) out[0] = scratch.found;
    }

    // The token at which the probabilities, added up by rising id, pass `random`.
    DEVICE u32 pick(double random) {
        u64 total = weigh(0, vocab), need = from_one_to(total, (u64)(random * (double)total) + 1);
        return bisect(vocab, need, [&](u32 first, u32 end) { return weigh(first, end); });
    }
};

// `program` starts with the place in it of each block's job. A job is its row of `work` and its
// place in `answers`, and then operations: a code, a number, a length and that many words. `work`
// may be `logits`, to change a row in place.
KERNEL(1024) draw_tokens(const float* logits, float* work, const u32* program, u32* answers, u32 vocab) {
    __shared__ Scratch scratch;
    const u32* job = program + program[blockIdx.x];
    const float* own_logits = logits + (u64)blockIdx.x * vocab;
    Row row{scratch, own_logits, work + (u64)job[0] * vocab, vocab, NO_RANK};
    u32* out = answers + job[1];
    auto answer = [&](u32 word) {
        if (threadIdx.x == 0) *out = word;
        out++;
    };

    for (const u32* op = job + 2; op[0] != END; op += 3 + op[2]) {
        const u32 code = op[0], number = op[1], length = op[2], *words = op + 3;
        const float value = __uint_as_float(number);
        switch (code) {
        case CHECK: {
            bool finite = (__float_as_uint(logit_of(row.likeliest())) & INFINITE) != INFINITE;
            answer(finite);
            if (!finite) return;
            break;
        }
        case LOG_SUM_EXP: {
            double total = (double)row.weigh(0, vocab) / FULL_WEIGHT;
            answer(__float_as_uint(logit_of(row.likeliest()) + (float)log(total)));
            break;
        }
        case TOP:
            row.top(number, out);
            out += 1 + 2 * number;
            break;
        case GET:
            for (u32 at = threadIdx.x; at < length; at += blockDim.x)
                out[at] = __float_as_uint(row.values[words[at]]);
            out += length;
            break;
        case LIKELIEST:
        case DRAW: {
            u32 token = code == DRAW ? row.pick((words[0] + words[1] * 0x1p-32) * 0x1p-32)
                                     : token_of(row.likeliest());
            answer(token);
            answer(__float_as_uint(own_logits[token]));
            break;
        }
        case HOLD:
            row.hold();
            break;
        case BIAS: {
            // After the pairs comes a mask of the tokens that they spare, if they remove any.
            bool allowed = length == 2 * number || row.any_in(words + 2 * number);
            answer(allowed);
            if (allowed)
                row.scatter(words, number, [](float logit, float bias) {
                    return remains(bias) ? bounded(logit + bias) : bias;
                });
            break;
        }
        case KEEP: {
            bool allowed = row.any_in(words);
            answer(allowed);
            if (allowed) row.keep(words);
            break;
        }
        case MASK:
            row.keep(words);
            break;
        case REPETITION:
            row.scatter(words, length / 2, [](float logit, float factor) {
                return bounded(logit > 0.0f ? logit / factor : logit * factor);
            });
            break;
        case FREQUENCY:
            row.scatter(words, length / 2, [=](float logit, float amount) {
                return bounded(logit - amount - value);
            });
            break;
        case SCALE:
            row.map([=](u32, float logit) { return bounded(logit * value); });
            break;
        case TOP_K:
            row.cut(row.cutoff_after(number));
            break;
        case TOP_P: {
            float largest = logit_of(row.likeliest());
            row.cut(row.cutoff([=](float logit) { return weight_of(logit, largest); },
                               [=](u64 total) { return (u64)ceil(value * (double)total); }));
            break;
        }
        case MIN_P: {
            float lowest = logit_of(row.likeliest()) + value;
            row.map([=](u32, float logit) { return logit >= lowest ? logit : removed(); });
            break;
        }
        }
        __syncthreads();
    }
}
EXPORT(draw_tokens);
