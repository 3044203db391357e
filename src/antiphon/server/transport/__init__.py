"""What carries requests and frames. It knows no protocol."""
