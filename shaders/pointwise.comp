{# A kernel without an anchor: all its work is in the generated `finish`. #}
{% import "include/space.glsl" as space %}
{{ space.positions(walk.rank) }}
{{ space.locator("locate", walk) }}

void kernel() {
    if (invocation() >= invocations) return;
    int p[RANK] = ORIGIN;
    locate(invocation(), p);
    store(AT(p), finish(AT(p)));
}
