#!/usr/bin/env bash
# Sets everything up, then doubles the size of the sample picture on Vulkan and writes upscaled.png.
set -euo pipefail
source "$(dirname "$0")/setup.sh"
set_up
exec pyncnn-vk upscale models/upscale2x.param models/sample.png -o upscaled.png --device vulkan "$@"
