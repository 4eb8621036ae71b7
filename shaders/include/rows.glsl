{# What reductions, normalisation and softmax share. A quad lies along its row, or across four rows. #}
{% import "include/space.glsl" as space %}
{{ space.positions(across.rank) }}
{{ space.locator("locate_row", across) }}
{{ space.locator("locate_in_row", within) }}
#define T {{ T }}
{% if quad_axis is not none %}
#define SHARE {{ "float" if T == "vec4" else "int" }}
{% endif %}
{% include "include/team.glsl" %}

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
#define FOLD_ROW(total, combine, nothing, term)                                       \
    precise T total = nothing;                                                        \
    for (int step = member(); step < row_steps; step += 4 * team) {                   \
        [[unroll]] for (int n = 0; n < 4; n++) if (n * team < row_steps) {            \
            locate_in_row(min(step + n * team, row_steps - 1), p);                    \
            T x = load(AT(p));                                                        \
            bvec4 real = bvec4(step + n * team < row_steps);                          \
            total = combine(total, choose(real, MASKED(term, p, nothing), nothing));  \
        }                                                                             \
    }                                                                                 \
    total = ACROSS_LANES(combine, total);                                             \
    COMBINE_TEAM(combine, total)

// Stores `formula` of the quad x all along the row at p. The loads of four come before their stores.
// The value is precise like the sums, which extends to every step between them and it.
#define MAP_ROW(formula)                                                                  \
    for (int step = member(); real_row && step < row_steps; step += 4 * team) {           \
        RESULT results[4];                                                                \
        [[unroll]] for (int n = 0; n < 4; n++) {                                          \
            locate_in_row(min(step + n * team, row_steps - 1), p);                        \
            T x = load(AT(p));                                                            \
            if (n * team < row_steps) {                                                   \
                precise T value = formula;                                                \
                results[n] = finish(AT(p), value);                                        \
            }                                                                             \
        }                                                                                 \
        [[unroll]] for (int n = 0; n < 4; n++) {                                          \
            locate_in_row(min(step + n * team, row_steps - 1), p);                        \
            if (step + n * team < row_steps) store(AT(p), results[n]);                    \
        }                                                                                 \
    }

void kernel() {
    if (workgroup() >= workgroups) return;
    bool real_row = row_number() < rows;
    int p[RANK] = ORIGIN;
    locate_row(min(row_number(), rows - 1), p);
{% block row %}
{% endblock %}
}
