{# A matrix times one vector. Its time is that of reading the weights, so a team streams each four rows. #}
{% import "include/space.glsl" as space %}
{{ space.positions(slices.rank) }}
{{ space.locator("locate_slice", slices) }}
{% include "include/operands.glsl" %}

{% include "include/team.glsl" %}


void kernel() {
    if (workgroup() >= workgroups) return;
    int row = min(row_number(), rows - 1);
    int n_fragment = first_n_fragment + modulo(row, n_fragments);
    int p[RANK] = ORIGIN;
    locate_slice(divide(row, n_fragments), p);

    T sum = T(unseen_zero());
    for (int first = member(); first < k_steps; first += 4 * team) {
        [[unroll]] for (int n = 0; n < 4; n++) {
            int step = min(first + n * team, k_steps - 1);
            p[{{ axis }}] = step * 4;
            T more = multiply_add(real_channels(load(AT(p)), step * 4), load_weights(p, n_fragment, step, 0), sum);
            sum = first + n * team < k_steps ? more : sum;
        }
    }
    COMBINE_TEAM(SUM, sum)
    p[{{ axis }}] = n_fragment * 4;
    if (row_number() < rows && member() == 0) store(AT(p), finish(AT(p), checked(sum)));
}
