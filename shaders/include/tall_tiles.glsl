{#
The loop of contract.glsl for convolutions that fill the GPU. A worker has one fragment of pixels, a tall STACK of
rows, and as many channels as its registers hold. Few such workers fit a core, so they cannot hide each other's
instructions and waits, and this loop has as few of both as it can:

- The picture is cut into an interior, whose windows meet no padding, and the thin border around it. The shader
  holds contract.glsl twice, once for each `region`, and the border's workgroups come first. Interior tiles check no
  bounds. Where they do not divide the interior they overlap, and store the same values twice. Border tiles are two
  rows high. Both add in the same order, so a pixel has the same bits in either.

      first_row    +--------------------+
      top          |   +------------+   |
                   |   |  interior  |   |
      bottom       |   +------------+   |
      stack_end    +--------------------+
         first_column left        right  end_column

- With `strided` inputs, and for the weights, the loads of a block of channels are one index plus constants.
- Only inputs are loaded `ahead`. Weights come from the cache just before their use, and so take few registers.
- The input channels that fill no block come last, in `tail_steps` that the taps share, with `tail_depth` channels
  for each. So 52 channels under three taps take 10 steps and not 12.
- With a `folded` fragment, the last few output channels lie in the left half of their matrix. NVIDIA's compiler
  makes two instructions of one product, and drops the one for the right half, which nothing reads.

With `winograd`, a column of three taps becomes Winograd's F(2, 3): two results below one another take four
products and not six. For input rows d0 to d3 and taps g0 to g2:

  point   inputs    weights                 sums
    0     d0 - d2   g0                      m0        upper result = m0 + m1 + m2
    1     d1 + d2   (g0 + g1 + g2) / 2      m1        lower result = m1 - m2 - m3
    2     d2 - d1   (g0 - g1 + g2) / 2      m2
    3     d1 - d3   g2                      m3

The host transforms the weights. An invocation holds the same pixels and channels of every row, so the other two
transforms are additions among its own registers, whatever the layout of a fragment.
#}
// Sets a pixel's coordinates from its number within the region.
void locate_pixel(int number, inout int p[RANK]) {
    int width = end_column - first_column;
    locate_picture(divide(number, picture_pixels), p);
    number = {{ "modulo(number, picture_pixels)" if walk.axes else "number" }};
{% if region == "interior" %}
    // Counting whole rows keeps the fragments on the cache's lines. A pixel of the border repeats its neighbour.
    p[RANK - 2] = min(top + divide(number, width) * STACK, bottom - STACK);
    p[RANK - 1] = clamp(first_column + modulo(number, width), left, right - 1);
{% else %}
    // The rows above and below the interior come first, and then the columns beside it.
    int sides = max(width - (right - left), 1), beside = number - outer_pixels;
    int row = beside < 0 ? first_row + divide(number, width) * STACK : top + divide(beside, sides) * STACK;
    int column = first_column + (beside < 0 ? modulo(number, width) : modulo(beside, sides));
    p[RANK - 2] = beside < 0 && row >= top ? row + bottom - top : row;
    p[RANK - 1] = beside >= 0 && column >= left ? column + right - left : column;
{% endif %}
}

// A compiler puts a constant offset into the load instruction only if it can prove that the address does not wrap.
// These masks prove that for buffers under 2 GiB.
#define QUAD_INDEX(index) ((index) & 0x0fffffff)
#define WORD_INDEX(index) ((index) & 0x07ffffff)

// The weights of the worker's fragment of channels t. Along K they lie `later` fragments after `first`.
Weights tall_weights(int t, int first, int later) {
    {% set slice %}{% for a in weight_axes %}pixel_at[0][{{ a }}], {% endfor %}{% endset %}
    {% set origin = "0, " * weight_axes | length %}
    int start = weight_index({{ slice }}n_fragment_at(whole_fragments() ? 0 : t), first, thread() * {{ fragments.owned_weights }});
    Weights w;
    [[unroll]] for (int n = 0; n < WORDS; n++) {
        int offset = weight_index({{ origin }}whole_fragments() ? t : 0, later, n * 8) - weight_index({{ origin }}0, 0, 0);
        w.words[n] = weight_at(WORD_INDEX(start) + offset);
    }
    return w;
}

#define POINTS {{ 4 if winograd else "COLUMN" }} // the fragments of weights in a step, for a fragment of channels

// Adds the products of a step, which is counted from `block` on. `x` has its inputs, row by row.
void multiply_column(Inputs x[ROWS], int block, int step) {
{% if not winograd %}
    Operand operands[ROWS];
    [[unroll]] for (int r = 0; r < ROWS; r++) operands[r] = operand(x[r]);
{% endif %}
    [[unroll]] for (int point = 0; point < POINTS; point++) {
{% if winograd %}
        const int USES = STACK / 2, FIRST[4] = { 0, 1, 2, 1 }, SECOND[4] = { 2, 2, 1, 3 };
        Operand operands[USES];
        [[unroll]] for (int pair = 0; pair < USES; pair++) {
            Inputs combined;
            [[unroll]] for (int q = 0; q < SLOTS * INPUT_QUADS; q++) {
                f16vec4 a = as_halves(x[2 * pair + FIRST[point]].quads[q]), b = as_halves(x[2 * pair + SECOND[point]].quads[q]);
                combined.quads[q] = as_words(point == 1 ? a + b : a - b);
            }
            operands[pair] = operand(combined);
        }
{% else %}
        const int USES = STACK;
{% endif %}
        [[unroll]] for (int t = 0; t < N_FRAGMENTS; t++) {
            Weights w = tall_weights(t, block * TAPS * POINTS, step * POINTS + point);
            [[unroll]] for (int use = 0; use < USES; use++) {
                int n = ({{ "use * 4 + point" if winograd else "use" }}) * N_FRAGMENTS + t;
                sums[n] = multiply_add(operands[{{ "use" if winograd else "ROW_OF[use * COLUMN + point]" }}], w, sums[n]);
            }
        }
    }
}

// The inputs that a pixel meets at a term. `is_shared` says that the term's tap differs between invocations.
QUAD load_tall_quad(int p[RANK], Term term, int row, bool is_shared) {
{% if region == "interior" %}
    p[{{ axis }}] = term.real ? term.channel : 0;
    {% if strided %}
    int corner[RANK] = ORIGIN, moved[RANK] = ORIGIN;
    move_to_tap(p, is_shared ? term.tap : 0, 0);
    move_to_tap(corner, 0, 0);
    move_to_tap(moved, is_shared ? 0 : term.tap, row);
    QUAD x = load_at(QUAD_INDEX(load_index(AT(p))) + (load_index(AT(moved)) - load_index(AT(corner))));
    {% else %}
    move_to_tap(p, term.tap, row);
    QUAD x = load(AT(p));
    {% endif %}
    return term.real ? (is_shared ? real_channels(x, term.channel) : x) : QUAD(0);
{% else %}
    return load_quad(p, term, row);
{% endif %}
}

{% macro load_column(x, term, is_shared) %}
[[unroll]] for (int q = 0; q < INPUT_QUADS; q++)
[[unroll]] for (int r = 0; r < ROWS; r++)
[[unroll]] for (int s = 0; s < SLOTS; s++)
    {{ x }}[r].quads[s * INPUT_QUADS + q] = load_tall_quad(pixel_at[s], {{ term }}, ROW_OFFSETS[r], {{ is_shared }});
{% endmacro %}

{% macro load_slot(slot, block) %}
{{ load_column("x%d" % slot, "Term(%d, (%s + %d) * FRAGMENT_K + k_in_fragment(q), true)" % (slot % taps, block, slot // taps), "false") }}
{% endmacro %}

void accumulate() {
    [[unroll]] for (int n = 0; n < SUM_ROWS * N_FRAGMENTS; n++) sums[n] = NO_SUMS;
    int blocks = k_steps / TAPS;
{% if rounds %}
    const int ROUND_BLOCKS = {{ unroll }} / TAPS;
    Inputs {% for slot in range(unroll) %}x{{ slot }}[ROWS]{{ ";" if loop.last else "," }} {% endfor %}

    {% for slot in range(ahead) %}
    {{ load_slot(slot, "0") }}
    {% endfor %}
    {{ "const int block = 0;" if rounds == 1 else "[[dont_unroll]] for (int block = 0; block < blocks; block += ROUND_BLOCKS)" }}
    {
    {% for slot in range(unroll) %}
        {% if slot + ahead < unroll %}
        {{ load_slot(slot + ahead, "block") }}
        {% else %}
        {{ load_slot(slot + ahead - unroll, "min(block + ROUND_BLOCKS, blocks - ROUND_BLOCKS)") }}
        {% endif %}
        multiply_column(x{{ slot }}, block, {{ slot }});
    {% endfor %}
    }
{% endif %}
{% for step in range(tail_steps) %}
    {
        Inputs x[ROWS];
        {{ load_column("x", "term_in_shared_step(%d, q, blocks * FRAGMENT_K, %d)" % (step, tail_depth), "true") }}
        multiply_column(x, blocks, {{ step }});
    }
{% endfor %}
}
{% if folded is not none %}

// In a folded fragment, each of four neighbouring invocations has two channels. The first two gather them as quads.
T unfolded(T pairs) {
    uint source = (thread() & ~3) + (thread() & 1) * 2;
    {% if half_sums %}
    uint pair = packFloat2x16(pairs.xy);
    return as_halves(uvec2(subgroupShuffle(pair, source), subgroupShuffle(pair, source + 1)));
    {% else %}
    return T(subgroupShuffle(pairs.xy, source), subgroupShuffle(pairs.xy, source + 1));
    {% endif %}
}
{% endif %}
