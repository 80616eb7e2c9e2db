"""The providers' request formats. Nothing outside this package knows their layouts."""
