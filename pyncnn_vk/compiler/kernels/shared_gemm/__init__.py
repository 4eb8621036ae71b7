"""Large products without matrix units: Winograd's algorithm, and packed fp16."""
