{# See Rivals in ir/ops/rivals.py. An invocation fills one list of one box, and for that looks at every LISTS-th
   box. Few boxes of a trained detector reach the least score, so most invocations have nothing to do. #}
{% import "include/space.glsl" as space %}
{{ space.positions(walk.rank) }}
#define LISTS {{ op.LISTS }}
#define ROUND 16 // boxes that are loaded together

bool overlap(vec4 a, vec4 b) {
    precise vec2 sides = max(min(a.zw, b.zw) - max(a.xy, b.xy), 0.0), first = a.zw - a.xy, second = b.zw - b.xy;
    precise float shared_area = sides.x * sides.y;
    precise float whole_area = first.x * first.y + second.x * second.y - shared_area, limit = threshold.x * whole_area;
    // This is the ratio's test without a division. A negative anchor gives a negative area.
    return whole_area < 0 ? shared_area < limit : shared_area > limit;
}

void compute(int p[RANK]) {
    int item = p[0], own = p[1];
    float score = load_score(item, own).x;
    ivec4 latest = ivec4(-1), earlier = ivec4(-1);
    if (score >= least.x) {
        vec4 box = load_box(item, own, 0);
        for (int first = p[2]; first < boxes; first += LISTS * ROUND) {
            float scores[ROUND];
            bool any_as_good = false;
            [[unroll]] for (int n = 0; n < ROUND; n++) {
                scores[n] = load_score(item, min(first + LISTS * n, boxes - 1)).x;
                any_as_good = any_as_good || scores[n] >= score;
            }
            if (!any_as_good) continue;
            vec4 others[ROUND];
            [[unroll]] for (int n = 0; n < ROUND; n++) others[n] = load_box(item, min(first + LISTS * n, boxes - 1), 0);
            [[unroll]] for (int n = 0; n < ROUND; n++) {
                int other = first + LISTS * n;
                bool is_better = scores[n] > score || scores[n] == score && other < own;
                if (overlap(box, others[n]) && is_better && other < boxes) {
                    earlier = ivec4(latest.w, earlier.xyz);
                    latest = ivec4(other, latest.xyz);
                }
            }
        }
    }
    store(item, own, p[2], 0, finish(item, own, p[2], 0, latest));
    store(item, own, p[2], 4, finish(item, own, p[2], 4, earlier));
}

{{ space.each_position(walk) }}
