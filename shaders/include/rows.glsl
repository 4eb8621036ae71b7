{#
The frame of reductions, normalisation and softmax. A row is all the elements that one result depends on.

Each of `rows` rows has `row_threads` invocations, which take the row's `row_steps` loads by turns.
If the tensor is packed along an axis of the row (`quad_axis`), a load is four of the row's `row_elements`, and the
lanes are combined at the end. Otherwise a load is one element each of four neighbouring rows.

A kernel fills in the block `row` from the macros below, with its position in `p`.
#}
{% import "include/space.glsl" as space %}
{{ space.positions(across.rank) }}
{{ space.locator("locate_row", across) }}
{{ space.locator("locate_in_row", within) }}
#define T {{ T }}
{% if quad_axis is not none %}
#define SHARE {{ "float" if T == "vec4" else "int" }}
{% endif %}
{% include "include/row_threads.glsl" %}

#define INFINITY_BITS 0x7f800000u
{% if quad_axis is none %}
#define MASKED(value, p, nothing) (value)
#define ACROSS_LANES(combine, v) (v)
{% else %}
#define MASKED(value, p, nothing) choose(real_lanes(p[{{ quad_axis }}], quad_extent), value, nothing)
#define ACROSS_LANES(combine, v) T(combine(combine(v.x, v.y), combine(v.z, v.w)))
{% endif %}

// Sets `total` to the combination of `term`, a formula of the quad x, over the row at p.
// Four loads are in flight at once, since a short row's time is all latency. The sum is precise, or whether
// it fused with a product would depend on what a compiler knows of the shape.
#define FOLD_ROW(total, combine, nothing, term)                                                        \
    precise T total = nothing;                                                                         \
    for (int step = thread_in_row(); step < row_steps; step += 4 * row_threads) {                      \
        [[unroll]] for (int n = 0; n < 4; n++) if (n * row_threads < row_steps) {                      \
            locate_in_row(min(step + n * row_threads, row_steps - 1), p);                              \
            T x = load(AT(p));                                                                         \
            bvec4 real = bvec4(step + n * row_threads < row_steps);                                    \
            total = combine(total, choose(real, MASKED(term, p, nothing), nothing));                   \
        }                                                                                              \
    }                                                                                                  \
    total = ACROSS_LANES(combine, total);                                                              \
    COMBINE_ROW(combine, total)

// Sets the row's mean and variance in one pass. The mean of squares less the squared mean would cancel, so each
// invocation sums squares about its own running mean, by Welford's method, and those sums are then merged.
#define MOMENTS_OF_ROW(mean, variance)                                                                 \
    precise vec4 own_count = vec4(unseen_zero()), own_mean = vec4(0), own_squares = vec4(0);           \
    for (int step = thread_in_row(); step < row_steps; step += 4 * row_threads) {                      \
        vec4 values[4];                                                                                \
        bvec4 real[4];                                                                                 \
        [[unroll]] for (int n = 0; n < 4; n++) if (n * row_threads < row_steps) {                      \
            locate_in_row(min(step + n * row_threads, row_steps - 1), p);                              \
            values[n] = load(AT(p));                                                                   \
            real[n] = bvec4(MASKED(vec4(step + n * row_threads < row_steps), p, vec4(0)));             \
        }                                                                                              \
        if (step == thread_in_row()) own_mean = choose(real[0], values[0], vec4(0));                   \
        precise vec4 drift = vec4(0);                                                                  \
        [[unroll]] for (int n = 0; n < 4; n++) if (n * row_threads < row_steps) {                      \
            precise vec4 deviation = choose(real[n], values[n] - own_mean, vec4(0));                   \
            own_count += vec4(real[n]);                                                                \
            drift += deviation;                                                                        \
            own_squares = fma(deviation, deviation, own_squares);                                      \
        }                                                                                              \
        precise vec4 shift = drift / max(own_count, 1.0);                                              \
        own_mean += shift;                                                                             \
        own_squares -= drift * shift;                                                                  \
    }                                                                                                  \
    precise vec4 mean = own_count * own_mean;                                                          \
    mean = ACROSS_LANES(SUM, mean);                                                                    \
    COMBINE_ROW(SUM, mean)                                                                             \
    mean /= unseen(row_elements);                                                                      \
    precise vec4 variance = max(own_squares, 0.0) + own_count * (own_mean - mean) * (own_mean - mean); \
    variance = ACROSS_LANES(SUM, variance);                                                            \
    COMBINE_ROW(SUM, variance)                                                                         \
    variance /= unseen(row_elements);

// Stores `formula` of the quad x all along the row at p. The loads of four come before their stores.
// The value is precise like the sums, which extends to every step between them and it.
#define MAP_ROW(formula)                                                                               \
    for (int step = thread_in_row(); real_row && step < row_steps; step += 4 * row_threads) {          \
        RESULT results[4];                                                                             \
        [[unroll]] for (int n = 0; n < 4; n++) {                                                       \
            locate_in_row(min(step + n * row_threads, row_steps - 1), p);                              \
            T x = load(AT(p));                                                                         \
            if (n * row_threads < row_steps) {                                                         \
                precise T value = formula;                                                             \
                results[n] = finish(AT(p), value);                                                     \
            }                                                                                          \
        }                                                                                              \
        [[unroll]] for (int n = 0; n < 4; n++) {                                                       \
            locate_in_row(min(step + n * row_threads, row_steps - 1), p);                              \
            if (step + n * row_threads < row_steps) store(AT(p), results[n]);                          \
        }                                                                                              \
    }

void kernel() {
    if (workgroup() >= workgroups) return;
    bool real_row = row_number() < rows;
    int p[RANK] = ORIGIN;
    locate_row(min(row_number(), rows - 1), p);
{% block row %}
{% endblock %}
}
