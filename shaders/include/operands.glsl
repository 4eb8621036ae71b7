{# The operands of a product: QUAD, four input channels as loaded; T, four sums; and the weights. #}
#define WORDS {{ words }}
struct Weights { uvec4 words[WORDS]; };

// One invocation's share of a step's weights, which start at element `first` of the fragment.
Weights load_weights(int p[RANK], int n_fragment, int step, int first) {
    Weights w;
    [[unroll]] for (int n = 0; n < WORDS; n++)
        w.words[n] = weight_words({% for a in weight_axes %}p[{{ a }}], {% endfor %}n_fragment, step, first + n * {{ {"f32": 4, "f16": 8, "i8": 16}[element] }});
    return w;
}

// Spare lanes may hold anything, and an infinity there would survive its zero weight.
vec4 real_channels(vec4 x, int first) { return fill_spare(x, first, input_channels, 0); }
uint real_channels(uint x, int first) { return x; }
uvec2 real_channels(uvec2 x, int first) { return zero_spare_halves(x, first, input_channels); }

{% if element == "i8" %}
#define QUAD uint
#define T ivec4
T multiply_add(QUAD x, Weights w, T sum) {
    uvec4 rows = w.words[0];
    return sum + T(dot_bytes(x, rows.x), dot_bytes(x, rows.y), dot_bytes(x, rows.z), dot_bytes(x, rows.w));
}
{% elif fragments is defined and fragments.matrix %}
#define QUAD uvec2
#define T {{ "f16vec4" if half_sums else "vec4" }}
{% elif half_products %}
#define QUAD uvec2
#define T vec4

// Only four terms are added in fp16, so that a long sum keeps its digits.
T multiply_add(QUAD x, Weights w, T sum) {
    f16vec4 h = as_halves(x);
    f16vec4 terms = fma(h.yyyy, as_halves(w.words[0].zw), h.x * as_halves(w.words[0].xy));
    return sum + vec4(fma(h.wwww, as_halves(w.words[1].zw), fma(h.zzzz, as_halves(w.words[1].xy), terms)));
}
{% else %}
#define QUAD vec4
#define T vec4
T multiply_add(QUAD x, Weights w, T sum) {
    [[unroll]] for (int k = 0; k < 4; k++) {
    {% if element == "f16" %}
        vec4 row = unpack_halves(k % 2 == 0 ? w.words[k / 2].xy : w.words[k / 2].zw);
    {% else %}
        vec4 row = uintBitsToFloat(w.words[k]);
    {% endif %}
        sum += x[k] * row;
    }
    return sum;
}
{% endif %}

// An overflow in fp16 arithmetic shows only as a sum that is not finite. An epilogue in fp16 has its own checks.
T checked(T sum) {
{% if half_products or checks_sums %}
    require_finite(sum);
{% endif %}
    return sum;
}
