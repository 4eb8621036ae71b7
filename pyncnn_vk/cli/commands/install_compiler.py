"""`pyncnn-vk install-compiler`."""

from pyncnn_vk.cli.terminal import say


def install_compiler() -> None:
    """Download the shader compiler with pip, where it did not come with the package.

    The download has up to 90 MB. The two libraries that are kept of it serve every Python of this user.

    \b
    Example:
      pyncnn-vk install-compiler
    """
    from pyncnn_vk import gpu
    from pyncnn_vk.gpu.slang_install import install_slang

    say(f"Installed in {install_slang()}")
    say(f"Shader compiler: {gpu.compiler().version()}, {gpu.compiler().path}")
