"""Lists, selects and follows the cases of a Boost.Test binary."""
