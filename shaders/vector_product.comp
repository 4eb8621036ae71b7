{#
One row times stored weights: result[channels] = input[LENGTH] * weights[LENGTH, channels].
See compiler/kernels/decoding/vector_product.py.

The weights lie in fragments of N channels by K inputs, as the kernel for many rows stores them. A worker, of
WORKER_THREADS invocations, holds one fragment. An invocation has WORDS words of 16 bytes of it.

                  inputs ->    STEPS fragments
                +-------------------+-------------------+
     channels   | 0  1  2  0  1  2  | 0  1  2  0  1  2  |   One workgroup's weights. Each number is a fragment, and
        |       | 3  4  5  3  4  5  | 3  4  5  3  4  5  |   names its worker. Here ROWS = 2, SPLITS = 3 (really it
        v       +-------------------+-------------------+   is a power of two), DEPTH = 2 and ROUNDS = 2.
                       round 0             round 1

In each round, the workers first ask for their DEPTH fragments. While those are on their way, the workgroup puts the
round's inputs into shared memory, normalised if `norm` is set. After the last round, each channel has TERMS partial
sums. They are added up through shared memory, first into PARTS parts and then into one.
#}
#define LENGTH {{ length }}
#define AT(i) {{ "0, " * (rank - 1) }}i
#define WORKER_THREADS {{ fragments.threads }}
#define N {{ fragments.n }}
#define K {{ fragments.k }}
#define ROWS {{ share.rows }}
#define SPLITS {{ share.splits }}
#define DEPTH {{ share.depth }}
#define WORDS {{ words }}
#define PER_WORD {{ 4 if element == "f32" else 8 }}
#define SUMS {{ owned.channels | length }}
#define STEPS ((LENGTH + K - 1) / K)
#define QUADS ((LENGTH + 3) / 4)
#define ROUNDS ((STEPS + SPLITS * DEPTH - 1) / (SPLITS * DEPTH))
#define ROUND_QUADS (SPLITS * DEPTH * K / 4)
#define LOADS ((ROUND_QUADS + THREADS - 1) / THREADS)
#define CHANNELS (ROWS * N)
#define TERMS (SPLITS * {{ owned.sharers }})
#define PARTS min(min(THREADS / CHANNELS, TERMS), 8)

shared vec4 inputs[ROUND_QUADS];
shared float terms[THREADS * SUMS];
shared float parts[THREADS];

int self() { return int(gl_LocalInvocationID.x); }
int thread() { return modulo(self(), WORKER_THREADS); }
int split() { return modulo(divide(self(), WORKER_THREADS), SPLITS); }
int row() { return divide(self(), WORKER_THREADS * SPLITS); }
int first_channel() { return (first_row + workgroup() * ROWS) * N; }

// Quantised weights are unpacked late, as all that comes before can go on while they are on their way.
{{ "Packed" if quantized else "uvec4" }} weights[DEPTH][WORDS];
vec4 values[LOADS], gains[LOADS], offsets[LOADS];

void fetch(int round) {
    [[unroll]] for (int n = 0; n < DEPTH; n++) {
        int fragment_row = divide(min(first_channel() + row() * N, channel_end - 1), N);
        int step = min((round * DEPTH + n) * SPLITS + split(), STEPS - 1);
        [[unroll]] for (int word = 0; word < WORDS; word++)
            weights[n][word] = {{ "packed_weights" if quantized else "weight_words" }}(fragment_row, step, (thread() * WORDS + word) * PER_WORD);
    }
    [[unroll]] for (int n = 0; n < LOADS; n++) {
        int i = 4 * min(round * ROUND_QUADS + min(n * THREADS + self(), ROUND_QUADS - 1), QUADS - 1);
        values[n] = load(AT(i));
        gains[n] = {{ "load_gain(AT(i))" if affine > 0 else "vec4(1)" }};
        offsets[n] = {{ "load_offset(AT(i))" if affine > 1 else "vec4(0)" }};
    }
}

// The one place that knows how weights are stored: an invocation's weight `index` of its fragment `n`.
float weight(int n, int index) {
{% if quantized %}
    return unpacked_quad(weights[n][index / PER_WORD], index % PER_WORD / 4)[index % 4];
{% elif element == "f32" %}
    return uintBitsToFloat(weights[n][index / 4][index % 4]);
{% else %}
    return unpackHalf2x16(weights[n][index / 8][index / 2 % 4])[index % 2];
{% endif %}
}

// The input at `offset` from the invocation's first, in the round's fragment `step`.
float input_at(int step, int offset) {
    int first = {{ thread_sum(owned.input_terms) }};
{% if owned.starts_at_quads %}
    return inputs[step * (K / 4) + (first >> 2) + offset / 4][offset % 4];
{% else %}
    return inputs[step * (K / 4) + (first + offset >> 2)][first + offset & 3];
{% endif %}
}

{% if norm %}
#define RADIX 16
#define partial parts
{% include "include/combine.glsl" %}

// Returns the mean of the input's deviations from `centre`, or of their squares. The whole workgroup must come here.
float mean_of(float centre, bool squares) {
    vec4 sum = vec4(0);
    [[unroll]] for (int n = 0; n < (QUADS + THREADS - 1) / THREADS; n++) {
        int quad = n * THREADS + self();
        vec4 x = ROUNDS == 1 ? values[min(n, LOADS - 1)] : load(AT(4 * min(quad, QUADS - 1)));
        x = fill_spare(x - centre, 4 * quad, LENGTH, 0);
        if (quad < QUADS) sum += squares ? x * x : x;
    }
    float total = sum.x + sum.y + (sum.z + sum.w);
    COMBINE(SUM, total, float, float, THREADS, self(), 1)
    return total / LENGTH;
}
{% endif %}

void kernel() {
    if (workgroup() >= workgroups) return;
    fetch(0);
    // The epilogue's operands, such as a residual, are loaded now, so that their wait overlaps the weights'.
    int first = first_channel() + 4 * self();
    bool stores = self() < CHANNELS / 4 && first < channel_end;
    Extras extras;
    [[dont_flatten]] if (stores) extras = fetch_extras(AT(first));
{% if norm %}
    float mean = {{ "mean_of(0, false)" if norm == "centred" else "0" }};
    vec4 factor = inversesqrt(mean_of(mean, true) + eps);
{% endif %}

    float sums[SUMS];
    [[unroll]] for (int s = 0; s < SUMS; s++) sums[s] = 0;
    // Even with one turn, the loop keeps NVIDIA's compiler from putting the weights' loads off until after the barrier.
    for (int round = 0; round < ROUNDS; round++) {
        [[unroll]] for (int n = 0; n < LOADS; n++) {
            int place = n * THREADS + self(), quad = round * ROUND_QUADS + place;
            vec4 x = {{ "fma((values[n] - mean) * factor, gains[n], offsets[n])" if norm else "values[n]" }};
            if (place < ROUND_QUADS) inputs[place] = quad < QUADS ? fill_spare(x, 4 * quad, LENGTH, 0) : vec4(0);
        }
        barrier();
        [[unroll]] for (int n = 0; n < DEPTH; n++) {
            int step = n * SPLITS + split();
            if (STEPS % (SPLITS * DEPTH) != 0 && round * SPLITS * DEPTH + step >= STEPS) continue;
        {% for sum, offset in owned.weights %}
            sums[{{ sum }}] = fma(weight(n, {{ loop.index0 }}), input_at(step, {{ offset }}), sums[{{ sum }}]);
        {% endfor %}
        }
        if (round + 1 < ROUNDS) {
            fetch(round + 1);
            barrier();
        }
    }

    int term = split() * {{ owned.sharers }} + {{ thread_sum(owned.sharer_terms) }};
    int channel = row() * N + {{ thread_sum(owned.channel_terms) }};
{% for offset in owned.channels %}
    terms[term * CHANNELS + channel + {{ offset }}] = sums[{{ loop.index0 }}];
{% endfor %}
    barrier();
    if (self() < PARTS * CHANNELS) {
        float part = 0;
        [[unroll]] for (int n = 0; n < TERMS / PARTS; n++) part += terms[n * PARTS * CHANNELS + self()];
        parts[self()] = part;
    }
    barrier();
    if (!stores) return;
    vec4 sum = vec4(0);
    [[unroll]] for (int n = 0; n < PARTS; n++) {
        int i = n * CHANNELS + 4 * self();
        sum += vec4(parts[i], parts[i + 1], parts[i + 2], parts[i + 3]);
    }
    store(AT(first), finish_with(AT(first), sum, extras));
}
