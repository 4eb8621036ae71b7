{# See Rivals in ir/ops/rivals.py. An invocation fills one list of one box, and for that looks at every LISTS-th
   quad of scores. Few boxes of a trained detector reach the least score, so most invocations have nothing to do. #}
{% import "include/space.glsl" as space %}
{{ space.positions(walk.rank) }}
#define LISTS {{ op.LISTS }}
#define ROUND 4 // quads of scores that are loaded together

bool overlap(vec4 a, vec4 b) {
    precise vec2 sides = max(min(a.zw, b.zw) - max(a.xy, b.xy), 0.0), first = a.zw - a.xy, second = b.zw - b.xy;
    precise float shared_area = sides.x * sides.y;
    precise float limit = threshold.x * (first.x * first.y + second.x * second.y - shared_area);
    return shared_area > limit;
}

void compute(int p[RANK]) {
    int item = p[0], own = p[1];
    float score = load_scores(item, own & ~3)[own & 3];
    ivec4 latest = ivec4(-1), earlier = ivec4(-1);
    if (score >= least.x) {
        vec4 box = load_box(item, own, 0);
        for (int first = 4 * p[2]; first < boxes; first += 4 * LISTS * ROUND) {
            vec4 scores[ROUND];
            [[unroll]] for (int n = 0; n < ROUND; n++) scores[n] = load_scores(item, min(first + 4 * LISTS * n, boxes - 1 & ~3));
            [[unroll]] for (int n = 0; n < ROUND; n++) {
                if (!any(greaterThanEqual(scores[n], vec4(score)))) continue;
                [[unroll]] for (int lane = 0; lane < 4; lane++) {
                    int other = first + 4 * LISTS * n + lane;
                    bool is_better = scores[n][lane] > score || scores[n][lane] == score && other < own;
                    bool meets = overlap(box, load_box(item, min(other, boxes - 1), 0));
                    if (meets && is_better && other < boxes) {
                        earlier = ivec4(latest.w, earlier.xyz);
                        latest = ivec4(other, latest.xyz);
                    }
                }
            }
        }
    }
    store(item, own, p[2], 0, finish(item, own, p[2], 0, latest));
    store(item, own, p[2], 4, finish(item, own, p[2], 4, earlier));
}

{{ space.each_position(walk) }}
