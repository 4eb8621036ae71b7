{#
A matrix times one vector, for the cases that vector_product.comp does not take: int8, weights that are blobs, and
small matrices. The weights lie in the 1 x 4 x 4 fragments of contract.glsl, whose parameters it shares.

Its time is that of reading the weights. A row is one fragment of four output channels, and its `row_threads`
invocations take its `k_steps` by turns, each with four loads in flight.
#}
{% import "include/space.glsl" as space %}
{{ space.positions(slices.rank) }}
{{ space.locator("locate_slice", slices) }}
{% include "include/operands.glsl" %}

{% include "include/row_threads.glsl" %}

void kernel() {
    if (workgroup() >= workgroups) return;
    int row = min(row_number(), rows - 1);
    int n_fragment = first_n_fragment + modulo(row, n_fragments);
    int p[RANK] = ORIGIN;
    locate_slice(divide(row, n_fragments), p);

    T sum = T(unseen_zero());
    for (int first = thread_in_row(); first < k_steps; first += 4 * row_threads) {
        [[unroll]] for (int n = 0; n < 4; n++) {
            int step = min(first + n * row_threads, k_steps - 1);
            p[{{ axis }}] = step * 4;
            T more = multiply_add(real_channels(load(AT(p)), step * 4), load_weights(p, n_fragment, step, 0), sum);
            sum = first + n * row_threads < k_steps ? more : sum;
        }
    }
    COMBINE_ROW(SUM, sum)
    p[{{ axis }}] = n_fragment * 4;
    if (row_number() < rows && thread_in_row() == 0) store(AT(p), finish(AT(p), checked(sum)));
}
