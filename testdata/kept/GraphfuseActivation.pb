
>
p0_xPlaceholder*
dtype0*
shape:ÿÿÿÿÿÿÿÿÿ
I
p0_mul_1GraphfuseActivationp0_x*
T0*

activation	GeluExact"í