{#
Macros that turn an invocation's number into a position in a tensor, and slide windows from there.

  position  an int[RANK] of coordinates. AT(p) passes them to an accessor as separate arguments.
  walk      the order in which numbers map to positions. Its last axis varies fastest. It steps by 4 along
            quad_axis, and by the stack's height along stack_axis.
  stack     STACK results below one another. One invocation computes them, as their windows share input rows.

compiler/codegen/index_space.py makes the walks, and sets these parameters, where <a> is an axis's number:
  count<a>, first<a>    the walk's steps along the axis, and its start if the dispatch covers only a box
  run                   how many quads of one pack go to consecutive numbers, so that their memory is adjacent
  stack_end             where the results end along stack_axis
  before<a>, extent<a>  a window's leading pad, and the input's extent
#}

{% macro positions(rank) %}
#define RANK {{ rank }}
#define AT(p) {% for a in range(rank) %}p[{{ a }}]{{ ", " if not loop.last }}{% endfor %}

#define ORIGIN int[RANK]({{ (["0"] * rank) | join(", ") }})
{% endmacro %}

{# Defines name(number, position), which sets the coordinates on the walk's axes and leaves the others. #}
{% macro locator(name, walk) %}
void {{ name }}(int number, inout int p[RANK]) {
{% if walk.quad_axis is not none %}
    int quad_in_run = modulo(number, run);
    number = divide(number, run);
{% endif %}
{% for a in walk.axes | reverse %}
    {% if loop.last %}
    p[{{ a }}] = number;
    {% else %}
    p[{{ a }}] = modulo(number, count{{ a }});
    number = divide(number, count{{ a }});
    {% endif %}
    {% if a == walk.quad_axis %}
    p[{{ a }}] = (p[{{ a }}] * run + quad_in_run) * 4;
    {% elif a == walk.stack_axis %}
    p[{{ a }}] *= {{ walk.stack }};
    {% endif %}
    {% if walk.boxed %}
    p[{{ a }}] += first{{ a }};
    {% endif %}
{% endfor %}
}
{% endmacro %}

{# Defines kernel(), which calls compute(position) for each position of a dispatch, or of a workgroup's tile. #}
{% macro each_position(walk) %}
{{ locator("locate", walk) }}
void kernel() {
    int p[RANK] = ORIGIN;
{% if walk.tiled %}
    [[dont_unroll]] for (int number = int(gl_LocalInvocationID.x); number < invocations; number += THREADS) {
        locate(number, p);
        if (IN_TILE(p)) compute(p);
    }
{% else %}
    if (invocation() >= invocations) return;
    locate(invocation(), p);
    compute(p);
{% endif %}
}
{% endmacro %}

{#
Defines the helpers of a sliding window. The COLUMN taps along the stack's axis form a column, and `tap` numbers
the window's TAPS columns. For one column, a stack reads ROWS input rows, at ROW_OFFSETS from the first.
#}
{% macro sliding(windows, walk, rows) %}
{% set column = windows | selectattr("axis", "eq", walk.stack_axis) | first | default(none) %}
{% set count = namespace(taps=1) %}
// Turns a result's position into that of an input in its window, which may lie in the padding.
void move_to_tap(inout int p[RANK], int tap, int row) {
{% for r in windows | reverse %}
    {% if r.axis == walk.stack_axis %}
    p[{{ r.axis }}] = p[{{ r.axis }}] * {{ r.stride }} - before{{ r.axis }} + row;
    {% else %}
    p[{{ r.axis }}] = p[{{ r.axis }}] * {{ r.stride }} - before{{ r.axis }}
        + modulo(divide(tap, {{ count.taps }}), {{ r.kernel }}) * {{ r.dilation }};
    {% set count.taps = count.taps * r.kernel %}
    {% endif %}
{% endfor %}
}

// Does the same, but keeps the position within the input. Returns false if the tap meets padding.
bool to_input(inout int p[RANK], int tap, int row) {
    move_to_tap(p, tap, row);
    bool inside = true;
{% for r in windows | reverse if r.padded %}
    inside = inside && uint(p[{{ r.axis }}]) < uint(extent{{ r.axis }});
    p[{{ r.axis }}] = clamp(p[{{ r.axis }}], 0, extent{{ r.axis }} - 1);
{% endfor %}
    return inside;
}
#define TAPS {{ count.taps }}
#define COLUMN {{ column.kernel if column else 1 }}
#define STACK {{ walk.stack }}
#define ROWS {{ rows | length }}
const int ROW_OFFSETS[ROWS] = { {{ rows | join(", ") }} };
// ROW_OF[s * COLUMN + k] is the index into ROW_OFFSETS of the row that the stack's result s reads at tap k.
const int ROW_OF[STACK * COLUMN] = {
{% for s in range(walk.stack) %}
    {% for k in range(column.kernel if column else 1) %}{{ rows.index(s * column.stride + k * column.dilation) if column else 0 }}, {% endfor %}

{% endfor %}
};

// Moves a position down to the stack's result s. Returns false if that lies beyond the last row.
bool descend(inout int p[RANK], int s) {
{% if walk.stack > 1 %}
    bool inside = p[{{ walk.stack_axis }}] + s < stack_end;
    p[{{ walk.stack_axis }}] = min(p[{{ walk.stack_axis }}] + s, stack_end - 1);
    return inside;
{% else %}
    return true;
{% endif %}
}
{% endmacro %}
