{# A product on matrix units. With tall tiles, the launch has written contract.glsl once for each region. #}
{% if not tall %}
{% include "contract.glsl" %}
{% endif %}

void kernel() {
    if (workgroup() >= workgroups) return;
{% if tall %}
    [[dont_flatten]] if (workgroup() < border_workgroups) border_compute_tile(workgroup());
    else interior_compute_tile(workgroup() - border_workgroups);
{% else %}
    compute_tile(workgroup());
{% endif %}
}
