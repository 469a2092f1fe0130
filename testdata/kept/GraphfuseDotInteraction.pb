
G
	p0_fieldsPlaceholder*
dtype0* 
shape:ÿÿÿÿÿÿÿÿÿ
K
p0_outGraphfuseDotInteraction	p0_fields*
count*
pairs
"í