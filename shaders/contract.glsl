{#
Convolution and matrix product as an implicit GEMM: result[M, N] = inputs[M, K] * weights[K, N].

  M  the result's pixels (or tokens, and batch items). The inputs are never laid out as a matrix: an element
     is loaded from the tensor at the pixel that a tap of the window meets, and is zero in the padding.
  N  the output channels.
  K  input channels times taps. A step along K is one fragment of input channels at one column of taps: the
     COLUMN taps below one another. TAPS steps, one for each column, finish a block of channels.

A fragment is the smallest product, fragments.m x fragments.n x fragments.k: a cooperative matrix product, or
1 x 4 x 4 without matrix units. A worker computes it: a subgroup, or one invocation. It keeps its sums in
registers, and loads operands straight from the tensors, through the cache.

                  N ->   n_workers * N_FRAGMENTS fragments
               +-----------+-----------+
            M  | 0   0   0 | 2   2   2 |   One workgroup's tile. Each number is a fragment of sums and names its
            |  | 1   1   1 | 3   3   3 |   worker. Here m_workers = n_workers = 2, M_FRAGMENTS = 2 and
            v  | 0   0   0 | 2   2   2 |   N_FRAGMENTS = 3. Each fragment stands for STACK rows of the picture,
               | 1   1   1 | 3   3   3 |   whose windows overlap, so that ROWS loads serve STACK * COLUMN taps.
               +-----------+-----------+
     x split_k such sets of workers, each with its own run of K; they add up through shared memory

Written into the source (kernels/gemm/launch.py renders it; PYNCNN_VK_DUMP shows the result):
  M_FRAGMENTS, N_FRAGMENTS, STACK   a worker's tile
  UNROLL, ahead                     steps in one round of the loop; how many are loaded before they are needed
  region, winograd                  with a region, the loop is that of include/tall_tiles.glsl
  half_sums                         the matrix units add in fp16, so T is four halves
  loads_together                    all of a step's or a round's loads come before its products
  early_extras                      the epilogue's operands, such as a bias, are loaded before the loop
  tap_depth                         channels of one tap in a step: under FRAGMENT_K, several taps share a step
  axis                              the tensor axis that holds the channels
  exchange                          quads of shared memory for each invocation, for split-K

Parameters, which are specialisation constants or come with the dispatch:
  m_total, input_channels, k_steps  M (in stacks), and K in channels and in steps
  first_n_fragment, n_end           the dispatch's range of N: its first fragment, and its end in channels
  m_workers, n_workers, split_k     a workgroup's workers along M, N and K; powers of two
  steps_per_split                   the steps that each split of K takes
  m_blocks, n_blocks, workgroups    the grid. It also runs over slices: products with weights of their own.

It defines compute_tile(workgroup), which contract_matrix.comp and contract_plain.comp call.
Generated for the fused group: load(position), weight_words(...), the epilogue's fetch_extras(position) and
finish_with(position, sum, extras), and store(position, value). A position is an int[RANK] in the tensor's
axes; see include/space.glsl.
#}
{% import "include/space.glsl" as space %}
{{ space.positions(walk.rank) }}
{{ space.locator("locate_picture" if region else "locate_pixel", walk) }}
{{ space.locator("locate_slice", slices) }}
{{ space.sliding(windows, walk, rows) }}
{% include "include/product.glsl" %}

#define SUM_ROWS (M_FRAGMENTS * STACK{{ " * 2" if winograd }})

bool real_pixel[M_FRAGMENTS * SLOTS];
int own_n_fragment;
int split;
Sums sums[SUM_ROWS * N_FRAGMENTS];

int last_n_fragment() { return divide(n_end - 1, {{ fragments.n }}); }
// Whether every worker that computes anything has N_FRAGMENTS fragments of channels, and whether all those are full.
bool whole_fragments() {
    return {{ (region is not none and not fragments.staged) | lower }} && (last_n_fragment() + 1 - first_n_fragment) % N_FRAGMENTS == 0;
}
bool whole_channels() { return whole_fragments() && n_end % {{ fragments.n }} == 0; }
int n_fragment_at(int t) { return whole_fragments() ? own_n_fragment + t : min(own_n_fragment + t, last_n_fragment()); }

{% if region %}
{% include "include/tall_tiles.glsl" %}
{% else %}
#define UNROLL {{ unroll }}
Inputs inputs[UNROLL][M_FRAGMENTS * ROWS];
Weights weights[UNROLL][COLUMN * N_FRAGMENTS];

{% macro load_step(round, slot) %}
{
    const int slot = {{ slot }};
    int round = {{ round }}, k_step = split * steps_per_split + round * UNROLL + slot;
    bool due = whole_rounds || round * UNROLL + slot < steps_per_split && k_step < k_steps;
    [[unroll]] for (int q = 0; q < INPUT_QUADS; q++) {
    {% if tap_depth < fragments.k %}
        Term term = term_in_shared_step(k_step, q, 0, {{ tap_depth }});
    {% else %}
        // Spelt out for whole blocks, so that each slot's tap is a constant.
        int tap = UNROLL % TAPS == 0 ? slot % TAPS : modulo(k_step, TAPS);
        int block = UNROLL % TAPS == 0 ? split * (steps_per_split / TAPS) + round * (UNROLL / TAPS) + slot / TAPS : divide(k_step, TAPS);
        Term term = term_in_block(block, tap, q);
    {% endif %}
        term.real = due && term.real;
        [[unroll]] for (int a = 0; a < M_FRAGMENTS; a++)
        [[unroll]] for (int r = 0; r < ROWS; r++)
        [[unroll]] for (int s = 0; s < SLOTS; s++)
            inputs[slot][a * ROWS + r].quads[s * INPUT_QUADS + q] = load_quad(pixel_at[a * SLOTS + s], term, ROW_OFFSETS[r]);
    }
    int step = (whole_rounds ? k_step : min(k_step, k_steps - 1)) * COLUMN;
    [[unroll]] for (int k = 0; k < COLUMN; k++)
    [[unroll]] for (int t = 0; t < N_FRAGMENTS; t++)
        weights[slot][k * N_FRAGMENTS + t] = own_weights(n_fragment_at(t), step + k);
}
{% endmacro %}

{% macro multiply_step(slot) %}
{
    Operand operands[M_FRAGMENTS * ROWS];
    [[unroll]] for (int n = 0; n < M_FRAGMENTS * ROWS; n++) operands[n] = operand(inputs[{{ slot }}][n]);
    [[unroll]] for (int k = 0; k < COLUMN; k++)
    [[unroll]] for (int a = 0; a < M_FRAGMENTS; a++)
    [[unroll]] for (int s = 0; s < STACK; s++)
    [[unroll]] for (int t = 0; t < N_FRAGMENTS; t++) {
        int n = (a * STACK + s) * N_FRAGMENTS + t;
        sums[n] = multiply_add(
            operands[a * ROWS + ROW_OF[s * COLUMN + k]], weights[{{ slot }}][k * N_FRAGMENTS + t], sums[n]);
    }
}
{% endmacro %}

// Each split takes a run of `steps_per_split` k_steps, so the order of a sum depends on nothing else in the tile.
void accumulate() {
    int rounds = divide(steps_per_split + UNROLL - 1, UNROLL);
    // The first term is a constant even where split_k follows the shape.
    bool whole_rounds = k_steps % (UNROLL * TAPS * THREADS / {{ fragments.threads }}) == 0
        || rounds * UNROLL * split_k == k_steps;
    [[unroll]] for (int n = 0; n < M_FRAGMENTS * STACK * N_FRAGMENTS; n++) sums[n] = NO_SUMS;
{% for slot in range(ahead) %}
    {{ load_step(0, slot) }}
{% endfor %}
    [[dont_unroll]] for (int current = 0; current < rounds; current++) {
{# A branch that is always taken keeps a compiler from putting each load off until its use. It costs
   registers, and pays only on matrix units, for a convolution or a small tile. #}
{% set together = "[[dont_flatten]] if (current >= int(unseen_bits()))" if loads_together else "" %}
{% for slot in range(unroll) if ahead %}
        {{ together }}
    {% if slot + ahead < unroll %}
        {{ load_step("current", slot + ahead) }}
    {% else %}
        {{ load_step("min(current + 1, rounds - 1)", slot + ahead - unroll) }}
    {% endif %}
        {{ multiply_step(slot) }}
{% else %}
        {{ together }} {
    {% for slot in range(unroll) %}
            {{ load_step("current", slot) }}
    {% endfor %}
        }
{% endfor %}
{% for slot in range(unroll) if not ahead %}
        {{ multiply_step(slot) }}
{% endfor %}
    }
}
{% endif %}

#define ROW_QUADS (N_FRAGMENTS * FRAGMENT_QUADS)
#define TOTALS (M_FRAGMENTS * STACK * ROW_QUADS)
T totals[TOTALS];

// Takes the tile's results out of the fragments of sums.
void collect_totals() {
    [[unroll]] for (int n = 0; n < TOTALS; n++) {
{% if winograd %}
        int row = n / ROW_QUADS, first = (row / 2 * 4 + row % 2) * N_FRAGMENTS + n % ROW_QUADS / FRAGMENT_QUADS;
        T m[3];
        [[unroll]] for (int k = 0; k < 3; k++) m[k] = sum_quad(sums[first + k * N_FRAGMENTS], n % FRAGMENT_QUADS);
        T total = row % 2 == 0 ? m[1] + m[2] + m[0] : m[0] - m[1] - m[2];
{% else %}
        T total = QUAD_OF_SUMS(n);
{% endif %}
        totals[n] = total;
    }
{% if region and folded is not none %}
    {# NVIDIA's compiler unrolls no loop around a shuffle under a condition, so the template does. #}
    {% set quads = (fragments.sums.pixel_offsets | length) * fragments.sums.quads %}
    {% for t in range(n_fragments) %}
    if (own_n_fragment + {{ t }} == {{ folded }}) {
        {% for n in range(walk.stack * n_fragments * quads) if n // quads % n_fragments == t %}
        totals[{{ n }}] = unfolded(totals[{{ n }}]);
        {% endfor %}
    }
    {% endfor %}
{% endif %}
    [[unroll]] for (int n = 0; n < TOTALS; n++) totals[n] = checked(totals[n]);
}

{% if exchange %}
{% set totals = m_fragments * walk.stack * n_fragments * (fragments.inputs.pixel_offsets | length) * fragments.sums.quads %}
shared T exchanged[{{ [totals, exchange] | min }} * THREADS];

// Leaves the whole sums with split 0. NVIDIA's compiler unrolls no loop around a barrier, so the template does.
void add_splits() {
    int self = worker() * {{ fragments.threads }} + thread(), distance = THREADS >> findLSB(split_k);
    {% for first in range(0, totals, exchange) %}
    {% set count = [totals - first, exchange] | min %}
    {{ "barrier();" if first }}
    if (split > 0) [[unroll]] for (int n = 0; n < {{ count }}; n++) exchanged[n * THREADS + self] = totals[{{ first }} + n];
    barrier();
    if (split == 0) [[unroll]] for (int other = 1; other < split_k; other++)
        [[unroll]] for (int n = 0; n < {{ count }}; n++) totals[{{ first }} + n] += exchanged[n * THREADS + self + other * distance];
    {% endfor %}
}
{% endif %}

// Finds the position of quad n in a row of the tile. Returns false if it lies outside the result.
bool locate_total(int row, int n, bool to_store, out int p[RANK]) {
    int t = n / FRAGMENT_QUADS, slot = row / STACK * SLOTS + n % FRAGMENT_QUADS / SUM_QUADS;
    int channel = (own_n_fragment + t) * {{ fragments.n }} + n_in_fragment(n % SUM_QUADS);
    p = pixel_at[slot];
{% if region and fills_packs %}
    // The spare quads of the last pack are stored too, as writing part of a sector makes the cache read the rest.
    bool real_channel = whole_fragments() || own_n_fragment + t <= last_n_fragment();
    p[{{ axis }}] = whole_channels() || to_store ? channel : min(channel, n_end - 1 & ~3);
{% else %}
    bool real_channel = whole_channels() || channel < n_end;
    p[{{ axis }}] = whole_channels() ? channel : min(channel, n_end - 1 & ~3);
{% endif %}
{% if region == "interior" %}
    p[{{ walk.stack_axis }}] += row;
    return real_channel;
{% else %}
    bool real_row = descend(p, row % STACK);
    return real_row && real_pixel[slot] && real_channel;
{% endif %}
}

{% if early_extras %}
Extras extras[TOTALS];
{% endif %}

// A row's epilogues all come before its stores, so that their loads are in flight together.
void store_totals() {
    [[unroll]] for (int row = 0; row < M_FRAGMENTS * STACK; row++) {
        RESULT results[ROW_QUADS];
        int p[RANK];
        [[unroll]] for (int n = 0; n < ROW_QUADS; n++) {
            locate_total(row, n, false, p);
            Extras own = {{ "extras[row * ROW_QUADS + n]" if early_extras else "fetch_extras(AT(p))" }};
            results[n] = finish_with(AT(p), totals[row * ROW_QUADS + n], own);
        }
        [[unroll]] for (int n = 0; n < ROW_QUADS; n++)
            if (locate_total(row, n, true, p)) store(AT(p), results[n]);
    }
}

void compute_tile(int number) {
    // Shifts stand for divisions, as in a plan for many shapes the numbers of workers are no constants.
    int m_worker = worker() & m_workers - 1;
    int n_worker = worker() >> findLSB(m_workers) & n_workers - 1;
    split = split_k == 1 ? 0 : worker() >> findLSB(m_workers * n_workers);
    int block = divide(number, n_blocks);
    own_n_fragment = first_n_fragment + (modulo(number, n_blocks) * n_workers + n_worker) * N_FRAGMENTS;

    int slice[RANK] = ORIGIN;
    locate_slice(divide(block, m_blocks), slice);
    int first_fragment = {{ "modulo(block, m_blocks)" if slices.axes else "block" }} * M_FRAGMENTS * m_workers + m_worker;
    bool idle = own_n_fragment > last_n_fragment() || first_fragment * {{ fragments.m }} >= m_total;
    // To lavapipe a subgroup's barrier is the workgroup's, so a worker that stages its operands stays.
    if (idle && split_k == 1 && !{{ fragments.staged | lower }}) return;
    [[unroll]] for (int n = 0; n < M_FRAGMENTS * SLOTS; n++) {
        int pixel = (first_fragment + n / SLOTS * m_workers) * {{ fragments.m }} + pixel_in_fragment(n % SLOTS);
        real_pixel[n] = pixel < m_total;
        pixel_at[n] = slice;
        locate_pixel(min(pixel, m_total - 1), pixel_at[n]);
    }

{% if early_extras %}
    // These loads are then under way with the first round's. The branch holds them here.
    [[dont_flatten]] if (split <= int(unseen_bits())) [[unroll]] for (int n = 0; n < TOTALS; n++) {
        int p[RANK];
        locate_total(n / ROW_QUADS, n % ROW_QUADS, false, p);
        extras[n] = fetch_extras(AT(p));
    }
{% endif %}
    accumulate();
    collect_totals();
{% if exchange %}
    if (split_k > 1) add_splits();
    if (split > 0) return;
{% endif %}
    store_totals();
}
