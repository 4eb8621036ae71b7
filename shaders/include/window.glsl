{#
The loop that pooling and depthwise convolution share. Each invocation computes one quad of channels for a stack
of results (see space.glsl). For each column of the window it loads the input rows once, and adds each row to
every result whose window covers it.
#}
{% import "include/space.glsl" as space %}
{{ space.positions(walk.rank) }}
{{ space.sliding(windows, walk, rows) }}
#define T {{ T }}
{% block combine %}
{#
The extending shader defines:
  NOTHING                        the value of padding, and each total's start
  tap_factor(position, tap, k)   the weight of tap k in column `tap`
  add_tap(total, value, factor)  the total with one more input
  complete(total)                the result, before the epilogue
#}
{% endblock %}

void compute(int first[RANK]) {
    T totals[STACK];
    [[unroll]] for (int s = 0; s < STACK; s++) totals[s] = NOTHING;
#if TAPS <= 7
    [[unroll]]
#endif
    for (int tap = 0; tap < TAPS; tap++) {
        T values[ROWS];
        [[unroll]] for (int r = 0; r < ROWS; r++) {
            int p[RANK] = first;
            bool inside = to_input(p, tap, ROW_OFFSETS[r]);
            values[r] = choose(bvec4(inside), load(AT(p)), NOTHING);
        }
        [[unroll]] for (int k = 0; k < COLUMN; k++) {
            T factor = tap_factor(first, tap, k);
            [[unroll]] for (int s = 0; s < STACK; s++)
                totals[s] = add_tap(totals[s], values[ROW_OF[s * COLUMN + k]], factor);
        }
    }

    RESULT results[STACK];
    [[unroll]] for (int s = 0; s < STACK; s++) {
        int p[RANK] = first;
        descend(p, s);
        results[s] = finish(AT(p), complete(totals[s]));
    }
    [[unroll]] for (int s = 0; s < STACK; s++) {
        int p[RANK] = first;
        if (descend(p, s)) store(AT(p), results[s]);
    }
}

{{ space.each_position(walk) }}
