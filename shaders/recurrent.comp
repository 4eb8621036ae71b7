{# See Recurrent in ir/recurrent.py. The state stays in shared memory, and a team shares each quad of units. #}
#define T vec4
#define WIDTH {{ width }}
#define QUADS (WIDTH / 4)
#define GATES {{ gates }}
{% include "include/team.glsl" %}

shared vec4 hidden[QUADS], fresh[QUADS], cell[QUADS];

// Every invocation takes every turn, since teams meet at barriers.
#define EACH_QUAD                                                                          \
    for (int first = 0, quad = row_number() - workgroup() * (THREADS / team);              \
         first < QUADS; first += THREADS / team, quad += THREADS / team)
#define UNIT (min(quad, QUADS - 1) * 4)
#define LEADS (member() == 0 && quad < QUADS)

vec4 sigmoid(vec4 x) { return 1.0 / (1.0 + exp(min(-x, 88.0))); }

void update(int item, int step) {
    float scale = 1.0;
{% if quantized %}
    vec4 sizes = vec4(0);
    for (int quad = 0; quad < QUADS; quad++) sizes = max(sizes, abs(hidden[quad]));
    float largest = max(max(sizes.x, sizes.y), max(sizes.z, sizes.w));
    if (largest > 0.0) scale = 127.0 / largest;
{% endif %}
    EACH_QUAD {
        vec4 shares[GATES], driven[GATES];
        [[unroll]] for (int g = 0; g < GATES; g++) shares[g] = vec4(unseen_zero()), driven[g] = drive(item, step + 1, g, UNIT);
        for (int k = member() * 4; k < WIDTH; k += team * 4) {
            vec4 h = {{ "round_away(hidden[k / 4] * scale)" if quantized else "hidden[k / 4]" }};
            [[unroll]] for (int n = 0; n < 4; n++)
            [[unroll]] for (int g = 0; g < GATES; g++) shares[g] += h[n] * vec4(weight(0, k + n, g, UNIT));
        }
        [[unroll]] for (int g = 0; g < GATES; g++) {
            COMBINE_TEAM(SUM, shares[g])
            shares[g] = shares[g] / scale * table(0, g, 0, UNIT) + table(0, GATES + g, 0, UNIT);
        }
#define GATE(g) (driven[g] + shares[g])
        if (LEADS) {
{% if op.cell == "rnn" %}
            fresh[quad] = safe_tanh(GATE(0));
{% elif op.cell == "gru" %}
            vec4 proposal = safe_tanh(driven[2] + sigmoid(GATE(0)) * shares[2]);
            fresh[quad] = proposal + sigmoid(GATE(1)) * (hidden[quad] - proposal);
{% else %}
            cell[quad] = sigmoid(GATE(1)) * cell[quad] + sigmoid(GATE(0)) * safe_tanh(GATE(3));
            fresh[quad] = sigmoid(GATE(2)) * safe_tanh(cell[quad]);
{% endif %}
        }
    }
}

void publish(int item, int step) {
    EACH_QUAD {
{% if op.projected %}
        vec4 h = vec4(0);
        for (int k = member(); k < WIDTH; k += team) h += fresh[k / 4][k % 4] * table(0, 2 * GATES + k, 0, UNIT);
        COMBINE_TEAM(SUM, h)
{% else %}
        vec4 h = fresh[UNIT / 4];
{% endif %}
        if (LEADS) {
            hidden[quad] = h;
            store(item, step, 0, UNIT, finish(item, step, 0, UNIT, h));
{% if op.states == 2 %}
            store(item, step, 1, UNIT, finish(item, step, 1, UNIT, cell[quad]));
{% endif %}
        }
    }
}

void kernel() {
    if (workgroup() >= workgroups) return;
    int item = first_item + workgroup();
    EACH_QUAD if (LEADS) {
        hidden[quad] = drive(item, 0, 0, UNIT);
        cell[quad] = drive(item, 0, {{ op.states - 1 }}, UNIT);
    }
    for (int step = 0; step < steps; step++) {
        barrier();
        update(item, step);
        barrier();
        publish(item, step);
    }
}
