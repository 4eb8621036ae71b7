{#
A product as a stage of a chain. The words are those of contract.glsl, except that a step is one fragment along K.
The two share their fragments and loads, in include/product.glsl. Their loops differ: that kernel has a worker for
each block of its tile, while a chain's workgroup serves all stages, so here the workers take the blocks by turns.

  block   M_FRAGMENTS x N_FRAGMENTS fragments of sums, which one worker computes
  turn    a round in which each worker takes one block

Written into the source (kernels/chains/launch.py renders it):
  M_FRAGMENTS, N_FRAGMENTS   a block
  UNROLL                     the steps whose operands are loaded together
  side_by_side               each split of a sum is a block of its own, and the splits meet in `exchanged`
  first<a>, last<a>          the workgroup's tile along axis <a>; IN_TILE(p) tests a position against it

Parameters:
  pixels, n_fragments          M and N of the workgroup's tile
  steps, splits, split_steps   K, and its `splits` runs of `split_steps`. The runs are those of the product's own
                               kernel and are added in the same order, so the sums have the same bits.
#}
{% import "include/space.glsl" as space %}
{{ space.positions(walk.rank) }}
{{ space.locator("locate_pixel", walk) }}
{{ space.sliding(windows, walk, rows) }}
{% include "include/product.glsl" %}
{# The stages of a chain share `exchanged`, whatever the type of their sums. #}
{% set to_bits, from_bits = ("", "") if element == "i8" else ("floatBitsToInt", "intBitsToFloat") %}

#define UNROLL {{ unroll }}
#define TOTALS (M_FRAGMENTS * N_FRAGMENTS * FRAGMENT_QUADS)
#define PACK {{ fragments.n // 4 }}
T totals[TOTALS];

// Moves a position into the tile. Returns false if it lay outside.
bool confine(inout int p[RANK]) {
    bool inside = IN_TILE(p);
{% for a in walk.axes %}
    p[{{ a }}] = min(p[{{ a }}], last{{ a }});
{% endfor %}
    p[{{ axis }}] = min(p[{{ axis }}], last{{ axis }} & ~3);
    return inside;
}

Inputs load_inputs(int m, int step, bool due) {
    Inputs x;
    int k_step = divide(step, COLUMN);
    [[unroll]] for (int q = 0; q < INPUT_QUADS; q++) {
    {% if tap_depth < fragments.k %}
        Term term = term_in_shared_step(k_step, q, 0, {{ tap_depth }});
    {% else %}
        Term term = term_in_block(divide(k_step, TAPS), modulo(k_step, TAPS), q);
    {% endif %}
        term.real = due && term.real;
        [[unroll]] for (int s = 0; s < SLOTS; s++)
            x.quads[s * INPUT_QUADS + q] = load_quad(pixel_at[m * SLOTS + s], term, modulo(step, COLUMN) * {{ dilation }});
    }
    return x;
}

void accumulate(int n_fragment, int first, int count) {
    Sums sums[M_FRAGMENTS * N_FRAGMENTS];
    [[unroll]] for (int n = 0; n < M_FRAGMENTS * N_FRAGMENTS; n++) sums[n] = NO_SUMS;
    [[unroll]] for (int n = 0; n < TOTALS; n++) totals[n] = T(0);
    bool whole_rounds = count % UNROLL == 0{{ " && count * splits == steps" if side_by_side }};
    [[dont_unroll]] for (int done = 0; done < count; done += UNROLL) {
        int round = count <= UNROLL ? 0 : done;
        Inputs inputs[UNROLL][M_FRAGMENTS];
        Weights weights[UNROLL][N_FRAGMENTS];
        [[unroll]] for (int u = 0; u < UNROLL; u++) {
            int step = first + round + u;
            bool due = whole_rounds || round + u < count && step < steps;
            step = whole_rounds ? step : min(step, steps - 1);
            [[unroll]] for (int n = 0; n < N_FRAGMENTS; n++)
                weights[u][n] = own_weights(min(n_fragment + n, divide(last{{ axis }}, PACK * 4)), step);
            [[unroll]] for (int m = 0; m < M_FRAGMENTS; m++) inputs[u][m] = load_inputs(m, step, due);
        }
        [[unroll]] for (int u = 0; u < UNROLL; u++) {
            [[unroll]] for (int m = 0; m < M_FRAGMENTS; m++) {
                Operand x = operand(inputs[u][m]);
                [[unroll]] for (int n = 0; n < N_FRAGMENTS; n++)
                    sums[m * N_FRAGMENTS + n] = multiply_add(x, weights[u][n], sums[m * N_FRAGMENTS + n]);
            }
{% if not side_by_side %}
            if (splits > 1 && modulo(round + u + 1, split_steps) == 0) {
                [[unroll]] for (int n = 0; n < TOTALS; n++) totals[n] += QUAD_OF_SUMS(n);
                [[unroll]] for (int n = 0; n < M_FRAGMENTS * N_FRAGMENTS; n++) sums[n] = NO_SUMS;
            }
{% endif %}
        }
    }
    [[unroll]] for (int n = 0; n < TOTALS; n++) totals[n] += QUAD_OF_SUMS(n);
}

// These say where quad n of a block's sums lies.
int slot_of(int n) { return n / (N_FRAGMENTS * FRAGMENT_QUADS) * SLOTS + n % FRAGMENT_QUADS / SUM_QUADS; }
int fragment_of(int n) { return n / FRAGMENT_QUADS % N_FRAGMENTS; }
int quad_of(int n) { return n_in_fragment(n % SUM_QUADS) / 4; }
bool locate_total(int own_n, int n, out int p[RANK]) {
    p = pixel_at[slot_of(n)];
    p[{{ axis }}] = first{{ axis }} + ((own_n + fragment_of(n)) * PACK + quad_of(n)) * 4;
    return confine(p);
}

void kernel() {
    const int WORKERS = THREADS / {{ fragments.threads }};
    int m_blocks = divide(pixels - 1, M_FRAGMENTS * {{ fragments.m }}) + 1;
    int n_blocks = divide(n_fragments - 1, N_FRAGMENTS) + 1;
    int blocks = m_blocks * n_blocks{{ " * splits" if side_by_side }};
    [[dont_unroll]] for (int turn = 0; turn < blocks; turn += WORKERS) {
        // To lavapipe a subgroup's barrier is the workgroup's, so a worker that stages its operands stays.
        bool idle = turn + worker() >= blocks;
        if (idle && !{{ fragments.staged | lower }}) break;
        int block = min(turn + worker(), blocks - 1), split = divide(block, m_blocks * n_blocks);
        int own_n = modulo(divide(block, m_blocks), n_blocks) * N_FRAGMENTS;
        int own_pixels[M_FRAGMENTS * SLOTS];
        bool real_pixel[M_FRAGMENTS * SLOTS];
        [[unroll]] for (int n = 0; n < M_FRAGMENTS * SLOTS; n++) {
            own_pixels[n] = (modulo(block, m_blocks) + n / SLOTS * m_blocks) * {{ fragments.m }} + pixel_in_fragment(n % SLOTS);
            pixel_at[n] = ORIGIN;
            locate_pixel(min(own_pixels[n], pixels - 1), pixel_at[n]);
            real_pixel[n] = confine(pixel_at[n]) && own_pixels[n] < pixels && !idle;
        }
{% if early_extras and not side_by_side %}
        Extras extras[TOTALS];
        [[dont_flatten]] if (turn >= int(unseen_bits())) [[unroll]] for (int n = 0; n < TOTALS; n++) {
            int p[RANK];
            locate_total(own_n, n, p);
            extras[n] = fetch_extras(AT(p));
        }
{% endif %}
        accumulate(divide(first{{ axis }}, PACK * 4) + own_n, {{ "split * split_steps, split_steps" if side_by_side else "0, steps" }});

        // All epilogues come before the stores, so that their loads are in flight together.
        RESULT results[TOTALS];
        [[unroll]] for (int pass = {{ 1 if side_by_side else 0 }}; pass < 2; pass++)
        [[unroll]] for (int n = 0; n < TOTALS; n++) {
            int slot = slot_of(n);
{% if side_by_side %}
            int fragment = own_n + fragment_of(n);
            if (real_pixel[slot] && fragment < n_fragments)
                exchanged[((split * n_fragments + fragment) * pixels + own_pixels[slot]) * PACK + quad_of(n)] = {{ to_bits }}(totals[n]);
{% else %}
            int p[RANK];
            bool real = locate_total(own_n, n, p) && real_pixel[slot];
            if (pass == 0) results[n] = finish_with(AT(p), totals[n], {{ "extras[n]" if early_extras else "fetch_extras(AT(p))" }});
            else if (real) store(AT(p), results[n]);
{% endif %}
        }
    }
{% if side_by_side %}
    barrier();
    int quads = n_fragments * pixels * PACK;
    [[dont_unroll]] for (int n = int(gl_LocalInvocationID.x); n < quads; n += THREADS) {
        int p[RANK] = ORIGIN;
        locate_pixel(modulo(divide(n, PACK), pixels), p);
        p[{{ axis }}] = first{{ axis }} + (divide(n, PACK * pixels) * PACK + modulo(n, PACK)) * 4;
        if (!IN_TILE(p)) continue;
        T total = {{ from_bits }}(exchanged[n]);
        [[unroll]] for (int split = 1; split < splits; split++) total += {{ from_bits }}(exchanged[split * quads + n]);
        store(AT(p), finish(AT(p), total));
    }
{% endif %}
}
