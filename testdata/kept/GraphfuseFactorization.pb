
G
	p0_fieldsPlaceholder*
dtype0* 
shape:ÿÿÿÿÿÿÿÿÿ
<
p0_outGraphfuseFactorization	p0_fields*
	keep_dims("í