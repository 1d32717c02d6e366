"""What the bundle starts."""

import multiprocessing

if __name__ == "__main__":
    multiprocessing.freeze_support()  # in a worker process, this does the work and exits

    from vicinity_desktop.cli.main import main

    main()
