"""The host side: receiver, capture checker, doctor, register driver and switch client."""
