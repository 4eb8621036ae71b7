{# A kernel without an anchor: all its work is in the generated `finish`. #}
{% import "include/space.glsl" as space %}
{{ space.positions(walk.rank) }}

void compute(int p[RANK]) { store(AT(p), finish(AT(p))); }

{{ space.each_position(walk) }}
