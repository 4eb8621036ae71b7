{# Each invocation slides a window over one quad of channels, for a stack of results that share their loads. #}
{% import "include/space.glsl" as space %}
{{ space.positions(walk.rank) }}
{{ space.sliding(windows, walk, rows) }}
#define T {{ T }}
{% block combine %}
{# Defines NOTHING (the value of padding), tap_factor, add_tap and complete. #}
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
