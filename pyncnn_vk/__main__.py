"""`python -m pyncnn_vk` is the `pyncnn-vk` command."""

from pyncnn_vk.cli import main

if __name__ == "__main__":
    main()
