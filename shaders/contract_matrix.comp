{% extends "contract.glsl" %}
{% block fragments %}
{% include "include/fragments_matrix.glsl" %}

{% endblock %}
