{# A product without matrix units. #}
{% include "contract.glsl" %}

void kernel() {
    if (workgroup() < workgroups) compute_tile(workgroup());
}
