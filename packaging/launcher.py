"""What the bundle starts."""

import logging
import multiprocessing

if __name__ == "__main__":
    logging.getLogger("torch.utils.flop_counter").disabled = True  # it misses triton, which the bundle leaves out
    multiprocessing.freeze_support()  # in a worker process, this does the work and exits

    from vicinity_desktop.cli.main import main

    main()
