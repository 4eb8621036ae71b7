{# A product on matrix units. It has a name of its own so that profiles tell the two apart. #}
{% include "contract.glsl" %}
