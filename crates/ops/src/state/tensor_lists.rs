//! The TensorList ops. A list is a value, so an op that changes one works in place only if it is the last reader.

use std::sync::Arc;

use super::list::{List, PartialShape, scattered, split, unstack};
use super::list_facts;
use crate::error::{Error, Result, bail, ensure};
use crate::support::{index_tensor, scalar_int};
use crate::tensor::{DType, Tensor};
use crate::{Call, Kernel, Setup, Table, Value, kernel, same_shape, scalars};

pub fn register(table: &mut Table) {
    register_makers(table);
    register_writers(table);
    register_readers(table);
    table
        .add("TensorListPushBackBatch(input_handles: variant, tensor: element_dtype) -> (output_handles: variant) {element_dtype: type}")
        .infer(same_shape)
        .prepare(|_| kernel(push_to_each));
    table
        .add("TensorListConcatLists(input_a: variant, input_b: variant) -> (output: variant) {element_dtype: type}")
        .infer(same_shape)
        .prepare(|setup| {
            let dtype = setup.attr("element_dtype")?;
            kernel(move |call| join_pairs(call, dtype))
        });
}

fn register_makers(table: &mut Table) {
    table
        .add("EmptyTensorList(element_shape: shape_type, max_num_elements: i32) -> (handle: variant) {element_dtype: type, shape_type: type}")
        .infer(scalars)
        .prepare(|setup| {
            maker(setup, 0, |call, list| call.input(1)?.int().map(|most| list.capacity = usize::try_from(most).ok()))
        });
    table
        .add("TensorListReserve(element_shape: shape_type, num_elements: i32) -> (handle: variant) {element_dtype: type, shape_type: type}")
        .infer(list_facts::reserved)
        .prepare(|setup| maker(setup, 0, |call, list| list.resize(call.pool, scalar_int(call.input(1)?, "the length")?)));
    table
        .add(
            "TensorListFromTensor(tensor: element_dtype, element_shape: shape_type) -> (output_handle: variant) \
             {element_dtype: type, shape_type: type}",
        )
        .infer(list_facts::unstacked)
        .prepare(|setup| {
            maker(setup, 1, |call, list| {
                let tensor = list.admit(call.inputs.value(0)?)?;
                list.items = unstack(call.pool, &tensor)?.into_iter().map(Some).collect();
                list.element_shape.merged(&PartialShape::of(&tensor.shape()[1..])).map(drop)
            })
        });
    for signature in [
        "TensorListScatter(tensor: element_dtype, indices: i32, element_shape: shape_type) -> (output_handle: variant) \
         {element_dtype: type, shape_type: type}",
        "TensorListScatterV2(tensor: element_dtype, indices: i32, element_shape: shape_type, num_elements: i32) -> \
         (output_handle: variant) {element_dtype: type, shape_type: type}",
    ] {
        table.add(signature).infer(scalars).prepare(|setup| {
            maker(setup, 2, |call, list| {
                let len = if call.inputs.len() > 3 { call.input(3)?.int()? } else { -1 };
                list.resize(call.pool, if len == -1 { 0 } else { len })?;
                let items = scattered(call.pool, call.input(1)?, &list.admit(call.inputs.value(0)?)?)?;
                items.into_iter().try_for_each(|(index, item)| list.set(call.pool, index, item, len == -1))
            })
        });
    }
    table
        .add(
            "TensorListSplit(tensor: element_dtype, element_shape: shape_type, lengths: i64) -> (output_handle: variant) \
             {element_dtype: type, shape_type: type}",
        )
        .infer(scalars)
        .prepare(|setup| {
            maker(setup, 1, |call, list| {
                let items = split(&list.admit(call.inputs.value(0)?)?, call.input(2)?)?;
                (0..).zip(items).try_for_each(|(index, item)| list.set(call.pool, index, item, true))
            })
        });
}

fn register_writers(table: &mut Table) {
    table
        .add(
            "TensorListSetItem(input_handle: variant, index: i32, item: element_dtype) -> (output_handle: variant) \
             {element_dtype: type, resize_if_index_out_of_bounds: bool = false}",
        )
        .consumes(0)
        .infer(list_facts::with_item_set)
        .prepare(|setup| {
            let grows = setup.attr("resize_if_index_out_of_bounds")?;
            writer(move |call, list| {
                let item = list.admit(call.inputs.value(2)?)?;
                list.set(call.pool, call.input(1)?.int()?, item, grows)
            })
        });
    table
        .add("TensorListPushBack(input_handle: variant, tensor: element_dtype) -> (output_handle: variant) {element_dtype: type}")
        .consumes(0)
        .infer(scalars)
        .prepare(|_| {
            writer(|call, list| list.push(call.pool, call.inputs.value(1)?))
        });
    table
        .add(
            "TensorListPopBack(input_handle: variant, element_shape: i32) -> (output_handle: variant, \
             tensor: element_dtype) {element_dtype: type}",
        )
        .consumes(0)
        .prepare(prepare_pop);
    table
        .add("TensorListResize(input_handle: variant, size: i32) -> (output_handle: variant)")
        .consumes(0)
        .infer(scalars)
        .prepare(|_| writer(|call, list| list.resize(call.pool, call.input(1)?.int()?)));
    table
        .add(
            "TensorListScatterIntoExistingList(input_handle: variant, tensor: element_dtype, indices: i32) -> \
             (output_handle: variant) {element_dtype: type}",
        )
        .consumes(0)
        .infer(scalars)
        .prepare(|_| {
            writer(|call, list| {
                let items = scattered(call.pool, call.input(2)?, &list.admit(call.inputs.value(1)?)?)?;
                if let Some((last, most)) = items.iter().map(|&(index, _)| index).max().zip(list.capacity) {
                    ensure!(last < most as i64, "the index {last} is past the {most} elements that the list may hold");
                }
                items.into_iter().try_for_each(|(index, item)| list.set(call.pool, index, item, true))
            })
        });
}

fn register_readers(table: &mut Table) {
    table
        .add(
            "TensorListGetItem(input_handle: variant, index: i32, element_shape: Tshape) -> (item: element_dtype) \
             {element_dtype: type, Tshape: type = i32}",
        )
        .infer(list_facts::item)
        .prepare(|setup| {
            reader(setup, |call, list| list.get(call.pool, call.input(1)?.int()?, &PartialShape::read(call.input(2)?)?))
        });
    table
        .add(
            "TensorListStack(input_handle: variant, element_shape: i32) -> (tensor: element_dtype) \
             {element_dtype: type, num_elements: int = -1}",
        )
        .infer(list_facts::stacked)
        .prepare(|setup| {
            let expected: i64 = setup.attr("num_elements")?;
            reader(setup, move |call, list| {
                let len = list.items.len() as i64;
                ensure!(expected == -1 || expected == len, "expected a list of {expected} elements, but it has {len}");
                list.gather(call.pool, 0..len, &PartialShape::read(call.input(1)?)?)
            })
        });
    table
        .add("TensorListGather(input_handle: variant, indices: i32, element_shape: i32) -> (values: element_dtype) {element_dtype: type}")
        .infer(list_facts::gathered)
        .prepare(|setup| {
            reader(setup, |call, list| {
                list.gather(call.pool, call.input(1)?.indices()?.iter(), &PartialShape::read(call.input(2)?)?)
            })
        });
    for signature in [
        "TensorListConcat(input_handle: variant) -> (tensor: element_dtype, lengths: i64) \
         {element_dtype: type, element_shape: shape = ?}",
        "TensorListConcatV2(input_handle: variant, element_shape: shape_type, leading_dims: i64) -> \
         (tensor: element_dtype, lengths: i64) {element_dtype: type, shape_type: type}",
    ] {
        table.add(signature).prepare(prepare_concat);
    }
    table.add("TensorListLength(input_handle: variant) -> (length: i32)").infer(scalars).prepare(|_| {
        kernel(|call| {
            let len = list_of(call)?.items.len() as i64;
            index_tensor(call.pool, DType::I32, &[], [len]).and_then(|len| call.output(len))
        })
    });
    table
        .add("TensorListElementShape(input_handle: variant) -> (element_shape: shape_type) {shape_type: type}")
        .prepare(|setup| {
            let dtype = setup.attr("shape_type")?;
            kernel(move |call| match &list_of(call)?.element_shape.0 {
                Some(sizes) => call.output(Tensor::from_ints(dtype, &[sizes.len()], sizes)?),
                None => call.output(Tensor::from_ints(dtype, &[], &[-1])?),
            })
        });
}

fn list_of<'a>(call: &Call<'a>) -> Result<&'a List> {
    call.inputs.value(0)?.object("a tensor list")
}

fn take_list(call: &mut Call) -> Result<Arc<List>> {
    let Value::Variant(object) = call.take(0)? else { bail!("expected a tensor list") };
    object.downcast().map_err(|_| Error::invalid("expected a tensor list"))
}

fn maker(setup: &Setup, shape_input: usize, fill: fn(&Call, &mut List) -> Result<()>) -> Result<Box<dyn Kernel>> {
    let dtype = setup.attr("element_dtype")?;
    kernel(move |call| {
        let mut list = List::new(dtype, PartialShape::read(call.input(shape_input)?)?);
        fill(call, &mut list)?;
        call.output(Value::Variant(Arc::new(list)))
    })
}

fn writer(change: impl Fn(&Call, &mut List) -> Result<()> + Send + Sync + 'static) -> Result<Box<dyn Kernel>> {
    kernel(move |call| {
        let mut list = take_list(call)?;
        change(call, Arc::make_mut(&mut list))?;
        call.output(Value::Variant(list))
    })
}

fn reader(
    setup: &Setup,
    read: impl Fn(&mut Call, &List) -> Result<Tensor> + Send + Sync + 'static,
) -> Result<Box<dyn Kernel>> {
    let dtype = setup.attr("element_dtype")?;
    kernel(move |call| {
        let list = list_of(call)?;
        list.check_type(dtype)?;
        let kept = read(call, list)?;
        call.output(list.release(call.pool, kept)?)
    })
}

fn prepare_pop(setup: &Setup) -> Result<Box<dyn Kernel>> {
    let dtype = setup.attr("element_dtype")?;
    kernel(move |call| {
        let (mut list, expected) = (take_list(call)?, PartialShape::read(call.input(1)?)?);
        list.check_type(dtype)?;
        ensure!(!list.items.is_empty(), "the list is empty");
        let last = list.get(call.pool, list.items.len() as i64 - 1, &expected)?;
        let last = list.release(call.pool, last)?;
        Arc::make_mut(&mut list).items.pop();
        call.output(Value::Variant(list)).and(call.output(last))
    })
}

fn prepare_concat(setup: &Setup) -> Result<Box<dyn Kernel>> {
    let (dtype, declared) =
        (setup.attr("element_dtype")?, setup.attr("element_shape").ok().map(PartialShape::declared));
    kernel(move |call| {
        let list = list_of(call)?;
        list.check_type(dtype)?;
        let (mut expected, leading) = match &declared {
            Some(shape) if call.inputs.len() == 1 => (shape.clone(), &[][..]),
            _ => (PartialShape::read(call.input(1)?)?, call.input(2)?.values()?),
        };
        // Only the later sizes of the given shape count.
        expected.0.iter_mut().flatten().take(1).for_each(|first| *first = -1);
        let [joined, lengths] = list.concat(call.pool, &expected, leading)?;
        call.output(list.release(call.pool, joined)?).and(call.output(lengths))
    })
}

/// Outputs the lists of the first input, each after `change` with its position.
fn change_each(call: &mut Call, change: impl Fn(&Call, usize, &mut List) -> Result<()>) -> Result<()> {
    let (shape, lists) = call.inputs.value(0)?.variants()?;
    let changed = |(position, list): (usize, &Value)| {
        let mut list = list.object::<List>("a tensor list")?.clone();
        change(call, position, &mut list).map(|()| Value::variant(list))
    };
    let lists = lists.iter().enumerate().map(changed).collect::<Result<_>>()?;
    call.output(Value::from_variants(shape, lists))
}

fn push_to_each(call: &mut Call) -> Result<()> {
    let (shape, items) = (call.inputs.value(0)?.variants()?.0, unstack(call.pool, call.input(1)?)?);
    ensure!(shape == [items.len()], "there are {} elements for lists in the shape {shape:?}", items.len());
    change_each(call, |call, position, list| list.push(call.pool, &items[position].clone().into()))
}

fn join_pairs(call: &mut Call, dtype: DType) -> Result<()> {
    let (shape, others) = call.inputs.value(1)?.variants()?;
    ensure!(call.inputs.value(0)?.variants()?.0 == shape, "the two tensors of lists differ in shape");
    change_each(call, |call, position, list| {
        let other: &List = others[position].object("a tensor list")?;
        list.check_type(dtype).and(other.check_type(dtype))?;
        list.append(call.pool, other)
    })
}
