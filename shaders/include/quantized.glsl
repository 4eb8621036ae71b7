{# The weights from `first` on in a fragment: as many as unpack to 16 bytes. See kernels/gemm/quantized.py for the records. #}
{% set offsets, terms = channels %}
{% set distinct = offsets | unique | list %}
{% set steps, words = op.source.block // f.k, (offsets | length * op.bits + 31) // 32 %}
struct Packed { int words[{{ words }}]; float steps[{{ distinct | length }}]; };

Packed packed_weights(int n_fragment, int step, int first) {
    int block = divide(step, {{ steps }}), owner = divide(first, {{ f.owned_weights }});
    int bit = (modulo(step, {{ steps }}) * {{ f.weight_order.size }} + first) * {{ op.bits }};
    int channel = {{ thread_sum(terms, "owner") }};
    Packed w;
{% for n in range(words) %}
    w.words[{{ n }}] = record_word(n_fragment, block, {{ f.n + n }} + (bit >> 5)).x{{ " >> (bit & 31)" if offsets | length * op.bits < 32 }};
{% endfor %}
{% for offset in distinct %}
    w.steps[{{ loop.index0 }}] = intBitsToFloat(record_word(n_fragment, block, channel + {{ offset }}).x);
{% endfor %}
    return w;
}

// A float of 2^(23 - p) + n has n at bit p, which is quicker than a shift and a conversion. The sign bit is flipped
// to make n positive.
vec4 unpacked_quad(Packed w, int quad) {
    vec4 quads[{{ offsets | length // 4 }}];
{% for offset in offsets %}
    {% set bit, sign = loop.index0 * op.bits, 2 ** (op.bits - 1) %}
    {% set p = bit % 16 %}
    precise float value{{ loop.index0 }} = intBitsToFloat(
        w.words[{{ bit // 32 }}] >> {{ bit % 32 - p }} & {{ 2 * sign - 1 }} << {{ p }} ^ ({{ 150 - p }} << 23 | {{ sign }} << {{ p }})) - {{ 2 ** (23 - p) + sign }}.0;
    quads[{{ loop.index0 // 4 }}][{{ loop.index0 % 4 }}] = value{{ loop.index0 }} * w.steps[{{ distinct.index(offset) }}];
{% endfor %}
    return quads[quad];
}

uvec4 weight_words(int n_fragment, int step, int first) {
    Packed w = packed_weights(n_fragment, step, first);
{% if op.unpacked == "f32" %}
    return floatBitsToUint(unpacked_quad(w, 0));
{% else %}
    return uvec4(pack_halves(rounded_for_halves(unpacked_quad(w, 0))), pack_halves(rounded_for_halves(unpacked_quad(w, 1)))) ^ unseen_bits();
{% endif %}
}
