{#
Convolution and matrix product as an implicit GEMM. See Contract in compiler/ops.py and Tile in kernels/tiles.py.

A unit (a subgroup, or one invocation) keeps a tile of sums in registers and loads its operands straight
from the tensors, through the cache. Shared memory and barriers appear only where units split one sum.
#}
{% import "include/space.glsl" as space %}
{% from "include/lanes.glsl" import lane_sum %}
{{ space.positions(walk.rank) }}
{{ space.locator("locate_pixel", walk) }}
{{ space.locator("locate_slice", slices) }}
{{ space.windows(reaches, walk, rows) }}
{% include "include/operands.glsl" %}

#define ACROSS {{ across }}
#define TILES {{ tiles }}
#define UNROLL {{ unroll }}
#define DEPTH {{ fragments.depth }}
#define SLOTS {{ fragments.inputs.pixel_offsets | length }} // an invocation's pixels in one fragment
#define INPUT_QUADS {{ fragments.inputs.quads }}
#define SUM_QUADS {{ fragments.sums.quads }}
const int SLOT_OFFSETS[SLOTS] = { {{ fragments.inputs.pixel_offsets | join(", ") }} };

struct Inputs { QUAD quads[SLOTS * INPUT_QUADS]; };
{% block fragments %}
{# Defines unit, lane, Operand, operand(Inputs), Sums, multiply_add(Operand, Weights, Sums) and sum_quad. #}
{% endblock %}

int pixel_at[ACROSS * SLOTS][RANK];
bool real_pixel[ACROSS * SLOTS];
int tile_at;
Inputs inputs[UNROLL][ACROSS * ROWS];
Weights weights[UNROLL][COLUMN * TILES];
Sums sums[ACROSS * STACK * TILES];

int last_tile() { return divide(channel_end - 1, {{ fragments.channels }}); }

{% macro load_chunk(round, slot) %}
{
    const int slot = {{ slot }};
    int round = {{ round }}, chunk = part * share + round * UNROLL + slot;
    bool due = whole_rounds || round * UNROLL + slot < share && chunk < chunks;
    [[unroll]] for (int q = 0; q < INPUT_QUADS; q++) {
        int k = {{ lane_sum(fragments.inputs.channel_terms) }} + q * 4;
    {% if tap_depth < fragments.depth %}
        int tap = divide(chunk * DEPTH + k, {{ tap_depth }}), channel = modulo(k, {{ tap_depth }});
        bool real = due && tap < TAPS && channel < input_channels;
    {% else %}
        // Spelt out for whole blocks, so that each slot's tap is a constant.
        int tap = UNROLL % TAPS == 0 ? slot % TAPS : modulo(chunk, TAPS);
        int block = UNROLL % TAPS == 0 ? part * (share / TAPS) + round * (UNROLL / TAPS) + slot / TAPS : divide(chunk, TAPS);
        int channel = block * DEPTH + k;
        bool real = due && (input_channels % DEPTH == 0 || channel < input_channels);
    {% endif %}
        [[unroll]] for (int a = 0; a < ACROSS; a++)
        [[unroll]] for (int r = 0; r < ROWS; r++)
        [[unroll]] for (int s = 0; s < SLOTS; s++) {
            int p[RANK] = pixel_at[a * SLOTS + s];
            p[{{ axis }}] = real ? channel : 0;
            bool inside = reach(p, tap, ROW_OFFSETS[r]) && real;
            QUAD x = real_channels(load(AT(p)), channel);
            inputs[slot][a * ROWS + r].quads[s * INPUT_QUADS + q] = inside ? x : QUAD(0);
        }
    }
    int step = (whole_rounds ? chunk : min(chunk, chunks - 1)) * COLUMN;
    [[unroll]] for (int k = 0; k < COLUMN; k++)
    [[unroll]] for (int t = 0; t < TILES; t++)
        weights[slot][k * TILES + t] = load_weights(
            pixel_at[0], min(tile_at + t, last_tile()), step + k, lane() * {{ fragments.weight_order.size // fragments.lanes }});
}
{% endmacro %}

{% macro multiply_chunk(slot) %}
{
    Operand operands[ACROSS * ROWS];
    [[unroll]] for (int n = 0; n < ACROSS * ROWS; n++) operands[n] = operand(inputs[{{ slot }}][n]);
    [[unroll]] for (int k = 0; k < COLUMN; k++)
    [[unroll]] for (int a = 0; a < ACROSS; a++)
    [[unroll]] for (int s = 0; s < STACK; s++)
    [[unroll]] for (int t = 0; t < TILES; t++) {
        int n = (a * STACK + s) * TILES + t;
        sums[n] = multiply_add(
            operands[a * ROWS + ROW_OF[s * COLUMN + k]], weights[{{ slot }}][k * TILES + t], sums[n]);
    }
}
{% endmacro %}

// Each part takes a run of `share` chunks, so the order of a sum depends on nothing else in the tile.
void accumulate(int part) {
    int rounds = divide(share + UNROLL - 1, UNROLL);
    bool whole_rounds = rounds * UNROLL * parts == chunks;
    [[unroll]] for (int n = 0; n < ACROSS * STACK * TILES; n++) sums[n] = Sums(0);
{% for slot in range(ahead) %}
    {{ load_chunk(0, slot) }}
{% endfor %}
    [[dont_unroll]] for (int current = 0; current < rounds; current++) {
{% for slot in range(unroll) %}
    {% if slot + ahead < unroll %}
        {{ load_chunk("current", slot + ahead) }}
    {% else %}
        {{ load_chunk("min(current + 1, rounds - 1)", slot + ahead - unroll) }}
    {% endif %}
    {% if ahead %}
        {{ multiply_chunk(slot) }}
    {% endif %}
{% endfor %}
{% for slot in range(unroll) if not ahead %}
        {{ multiply_chunk(slot) }}
{% endfor %}
    }
}

#define FRAGMENT_QUADS (SLOTS * SUM_QUADS)
#define TOTALS (ACROSS * STACK * TILES * FRAGMENT_QUADS)
T totals[TOTALS];

{% if exchange %}
#define BATCH (TOTALS < {{ exchange }} ? TOTALS : {{ exchange }})
shared T exchanged[BATCH * THREADS];

// Leaves the whole sums with part 0.
void add_parts(int part) {
    int self = unit() * {{ fragments.lanes }} + lane(), distance = THREADS / parts;
    [[unroll]] for (int first = 0; first < TOTALS; first += BATCH) {
        if (first > 0) barrier();
        [[unroll]] for (int n = 0; n < BATCH; n++)
            if (part > 0 && first + n < TOTALS) exchanged[n * THREADS + self] = totals[first + n];
        barrier();
        for (int other = 1; part == 0 && other < parts; other++)
            [[unroll]] for (int n = 0; n < BATCH; n++)
                if (first + n < TOTALS) totals[first + n] += exchanged[n * THREADS + self + other * distance];
    }
}
{% endif %}

// The position of quad n among a row of the tile's fragments. False if it lies outside the result.
bool locate_total(int a, int s, int n, out int p[RANK]) {
    int t = n / FRAGMENT_QUADS, slot = n % FRAGMENT_QUADS / SUM_QUADS;
    int channel = (tile_at + t) * {{ fragments.channels }} + {{ lane_sum(fragments.sums.channel_terms) }} + n % SUM_QUADS * 4;
    p = pixel_at[a * SLOTS + slot];
    p[{{ axis }}] = min(channel, channel_end - 1 & ~3);
    bool real_row = descend(p, s);
    return real_row && real_pixel[a * SLOTS + slot] && channel < channel_end;
}

void kernel() {
    if (workgroup() >= workgroups) return;
    int pixel_unit = modulo(unit(), pixel_units);
    int channel_unit = modulo(divide(unit(), pixel_units), channel_units);
    int part = parts == 1 ? 0 : divide(unit(), pixel_units * channel_units);
    int block = divide(workgroup(), channel_blocks);
    tile_at = first_tile + (modulo(workgroup(), channel_blocks) * channel_units + channel_unit) * TILES;

    int slice[RANK] = ORIGIN;
    locate_slice(divide(block, pixel_blocks), slice);
    int first_fragment = modulo(block, pixel_blocks) * ACROSS * pixel_units + pixel_unit;
    bool idle = tile_at > last_tile() || first_fragment * {{ fragments.pixels }} >= pixels;
    // To lavapipe a subgroup's barrier is the workgroup's, so a unit that stages its operands stays.
    if (idle && parts == 1 && !{{ fragments.staged | lower }}) return;
    [[unroll]] for (int n = 0; n < ACROSS * SLOTS; n++) {
        int pixel = (first_fragment + n / SLOTS * pixel_units) * {{ fragments.pixels }}
            + {{ lane_sum(fragments.inputs.pixel_terms) }} + SLOT_OFFSETS[n % SLOTS];
        real_pixel[n] = pixel < pixels;
        pixel_at[n] = slice;
        locate_pixel(min(pixel, pixels - 1), pixel_at[n]);
    }

    accumulate(part);
    [[unroll]] for (int n = 0; n < TOTALS; n++) totals[n] = checked(sum_quad(sums[n / FRAGMENT_QUADS], n % FRAGMENT_QUADS));
{% if exchange %}
    if (parts > 1) add_parts(part);
    if (part > 0) return;
{% endif %}

    // A row's epilogues all come before its stores, so that their loads are in flight together.
    [[unroll]] for (int row = 0; row < ACROSS * STACK; row++) {
        const int QUADS = TILES * FRAGMENT_QUADS;
        RESULT results[QUADS];
        int p[RANK];
        [[unroll]] for (int n = 0; n < QUADS; n++) {
            locate_total(row / STACK, row % STACK, n, p);
            results[n] = finish(AT(p), totals[row * QUADS + n]);
        }
        [[unroll]] for (int n = 0; n < QUADS; n++)
            if (locate_total(row / STACK, row % STACK, n, p)) store(AT(p), results[n]);
    }
}
