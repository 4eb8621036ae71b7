# shellcheck shell=bash
# Sourced after tools/setup.sh: fetches the drivers and tools that stand in for other machines, on Debian 12.
# What could disturb the system's own Vulkan is unpacked into $stand_ins rather than installed.

stand_ins=${PYNCNN_VK_STAND_INS:-$PWD/.venv/stand-ins}

need_debian_12() {
  grep -qx 'VERSION_CODENAME=bookworm' /etc/os-release || fail "this needs Debian 12, whose packages it unpacks"
}

# need_programs PROGRAM:PACKAGE...
need_programs() {
  local pair missing=()
  for pair in "$@"; do
    command -v "${pair%%:*}" >/dev/null || missing+=("${pair##*:}")
  done
  [ ${#missing[@]} -eq 0 ] || apt_install "${missing[@]}"
}

# unpack NAME SUITE PACKAGE... puts those packages' files in $stand_ins/NAME.
unpack() {
  local folder=$stand_ins/$1 suite=$2 scratch deb
  shift 2
  [ -d "$folder" ] && return
  need_debian_12
  note "Unpacking $* from $suite"
  scratch=$folder.partial
  rm -rf "$scratch"
  mkdir -p "$scratch/lists/partial"
  echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] http://deb.debian.org/debian $suite main" \
    >"$scratch/sources.list"
  local apt=(apt-get -qq -oDir::Etc::SourceList="$scratch/sources.list" -oDir::Etc::SourceParts=-
    -oDir::State::Lists="$scratch/lists" -oDir::Cache="$scratch" -oAPT::Sandbox::User="$(id -un)")
  "${apt[@]}" update
  (cd "$scratch" && "${apt[@]}" download "${@/%//$suite}")
  for deb in "$scratch"/*.deb; do dpkg -x "$deb" "$scratch/files"; done
  mv "$scratch/files" "$folder"
  rm -rf "$scratch"
}

# on_swiftshader COMMAND... runs it with Chromium's software driver as the only one.
on_swiftshader() {
  unpack swiftshader bookworm chromium-common
  VK_DRIVER_FILES=$stand_ins/swiftshader/usr/lib/chromium/vk_swiftshader_icd.json "$@"
}

# on_radv COMMAND... runs it with a RADV that is new enough for RDNA3's matrices as the only driver.
on_radv() {
  # The system's Mesa brings the libraries that the newer one shares with it.
  dpkg -s mesa-vulkan-drivers >/dev/null 2>&1 || apt_install libvulkan1 mesa-vulkan-drivers
  unpack radv bookworm-backports mesa-vulkan-drivers libdrm2 libdrm-amdgpu1
  local libraries=$stand_ins/radv/usr/lib/$(uname -m)-linux-gnu
  cat >"$stand_ins/radv/icd.json" <<JSON
{"file_format_version": "1.0.0", "ICD": {"library_path": "$libraries/libvulkan_radeon.so", "api_version": "1.3.0"}}
JSON
  VK_DRIVER_FILES=$stand_ins/radv/icd.json LD_LIBRARY_PATH=$libraries${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH} "$@"
}

# run_uv ARGUMENT... runs uv, which unlike pip can read requirements as another system would.
run_uv() {
  [ -x "$stand_ins/uv/bin/uv" ] || { python3 -m venv "$stand_ins/uv" && "$stand_ins/uv/bin/pip" install --quiet uv >&2; }
  "$stand_ins/uv/bin/uv" "$@"
}
