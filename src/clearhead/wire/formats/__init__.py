"""The providers' formats, one file each."""
