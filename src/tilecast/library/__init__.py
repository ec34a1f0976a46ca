"""The op library: functions of IR values that infer their own shapes. All front ends call it.

Operands arrive in the type to compute in. Promoting them, checking what users gave and rounding
results follow each source's own rules, and so are left to its front end.
"""
