{#
Winograd's F(WIDTH, 3): WIDTH neighbouring results of a kernel of three taps from WIDTH + 2 products, one at
each point. The points are 0, 1, -1, then 2 and -2 for a WIDTH of 4, and last infinity. Each transform works
in place. All the fractions are in that of the results, which is in fp32. A WIDTH of 1 is the plain product.
#}
void transform_inputs(inout Part v[POINTS]) {
{% if tile.width == 2 %}
    v = Part[](v[0] - v[2], v[1] + v[2], v[2] - v[1], v[3] - v[1]);
{% elif tile.width == 4 %}
    const Part TWO = Part(2), FOUR = Part(4);
    Part even1 = v[4] - FOUR * v[2], odd1 = v[3] - FOUR * v[1], even2 = v[4] - v[2], odd2 = v[3] - v[1];
    v = Part[](
        even2 + FOUR * (v[0] - v[2]), even1 + odd1, even1 - odd1,
        even2 + TWO * odd2, even2 - TWO * odd2, v[5] - v[3] - FOUR * odd2);
{% endif %}
}

void transform_weights(inout Part v[POINTS]) {
{% if tile.width == 2 %}
    v = Part[](v[0], v[0] + v[2] + v[1], v[0] + v[2] - v[1], v[2]);
{% elif tile.width == 4 %}
    Part even1 = v[0] + v[2], even2 = v[0] + Part(4) * v[2];
    v = Part[](v[0], even1 + v[1], even1 - v[1], even2 + Part(2) * v[1], even2 - Part(2) * v[1], v[2]);
{% endif %}
}

void transform_sums(inout vec4 v[POINTS]) {
{% if tile.width == 2 %}
    vec4 even = v[1] + v[2], odd = v[1] - v[2];
    v[0] += 0.5 * even;
    v[1] = v[3] + 0.5 * odd;
{% elif tile.width == 4 %}
    vec4 even1 = (v[1] + v[2]) * (-1.0 / 6), odd1 = (v[1] - v[2]) * (-1.0 / 6), even2 = v[3] + v[4], odd2 = v[3] - v[4];
    v[0] = even1 + even2 * (1.0 / 24) + v[0] * 0.25;
    v[1] = odd1 + odd2 * (1.0 / 12);
    v[2] = even1 + even2 * (1.0 / 6);
    v[3] = odd1 + odd2 * (1.0 / 3) + v[5];
{% endif %}
}
