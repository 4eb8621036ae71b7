"""`python -m pyncnn_vk.cli.realesrgan` is the `pyncnn-vk-realesrgan` command."""

from pyncnn_vk.cli.realesrgan import main

if __name__ == "__main__":
    main()
