{% extends "contract.glsl" %}
{% block fragments %}
{% include "include/fragments_plain.glsl" %}

{% endblock %}
