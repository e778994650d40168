"""`python -m teaapp`, for when the `teaapp` script is not on the path."""

from teaapp.cli.main import main

if __name__ == "__main__":
    main()
