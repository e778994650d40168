"""Learning accuracy and label efficiency, measured through the services that the app uses."""

import teaapp  # noqa: F401 (it must set up OpenBLAS before numpy is imported)
