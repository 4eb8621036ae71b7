{# The weights from `first` on in a fragment, unpacked to 16 bytes. See kernels/gemm/quantized.py for the records. #}
{% set offsets, terms = channels %}
{% set steps = op.source.block // f.k %}
uvec4 weight_words(int n_fragment, int step, int first) {
    int block = divide(step, {{ steps }}), owner = divide(first, {{ f.owned_weights }});
    int bit = (modulo(step, {{ steps }}) * {{ f.weight_order.size }} + first) * {{ op.bits }};
    int channel = 0{% for term in terms %}{% if term %} + (owner >> {{ loop.index0 }} & 1) * {{ term }}{% endif %}{% endfor %};
{% for n in range((offsets | length * op.bits + 31) // 32) %}
    int word{{ n }} = record_word(n_fragment, block, {{ f.n + n }} + (bit >> 5)).x{{ " >> (bit & 31)" if offsets | length * op.bits < 32 }};
{% endfor %}
{% for offset in offsets | unique %}
    float step{{ offset }} = intBitsToFloat(record_word(n_fragment, block, channel + {{ offset }}).x);
{% endfor %}
    vec4 values[{{ offsets | length // 4 }}];
    // The bits of 2^23 + n end in n, which is quicker than a conversion. The sign bit is flipped to make n positive.
{% for offset in offsets %}
    {% set place, sign = loop.index0 * op.bits, 2 ** (op.bits - 1) %}
    precise float value{{ loop.index0 }} = intBitsToFloat(word{{ place // 32 }} >> {{ place % 32 }} & {{ 2 * sign - 1 }} ^ 0x4b000000 + {{ sign }}) - {{ 8388608 + sign }}.0;
    values[{{ loop.index0 // 4 }}][{{ loop.index0 % 4 }}] = value{{ loop.index0 }} * step{{ offset }};
{% endfor %}
{% if op.unpacked == "f32" %}
    return floatBitsToUint(values[0]);
{% else %}
    return uvec4(pack_halves(rounded_for_halves(values[0])), pack_halves(rounded_for_halves(values[1]))) ^ unseen_bits();
{% endif %}
}
