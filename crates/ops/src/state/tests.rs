use std::sync::Arc;

use super::list::List;
use crate::support::literals::{Steps, tensor, tensors};
use crate::tensor::{BufferPool, DType};
use crate::{Attr, Attrs, Call, Fact, Inputs, Setup, Site, Value, attrs, find};

#[test]
fn a_read_keeps_its_value_through_later_writes() {
    let (steps, floats) = (Steps::default(), || attrs! { dtype: DType::F32 });
    let variable = steps.make("VarHandleOp", floats().with("shape", Attr::Shape(None)), "");
    let read = || steps.on(&variable, "ReadVariableOp", floats(), "");
    assert!(read().unwrap_err().message().contains("has no value"));
    steps.on(&variable, "AssignVariableOp", attrs! {}, "[[1.0], [2]]").unwrap();
    let before = read();
    steps.on(&variable, "AssignAddVariableOp", attrs! {}, "[[10.0], [10]]").unwrap();
    steps.on(&variable, "ResourceScatterSub", attrs! {}, "[1, 1]; 0.5").unwrap();
    assert_eq!(before, Ok(tensors("[[1.0], [2]]")));
    assert_eq!(steps.on(&variable, "ResourceGather", floats(), "[1, 0]"), Ok(tensors("[[11.0], [11]]")));
    assert!(steps.on(&variable, "AssignAddVariableOp", attrs! {}, "1.0").is_err());
}

#[test]
fn a_fixed_table_is_filled_once() {
    let steps = Steps::default();
    let table = steps.make("HashTableV2", attrs! { key_dtype: DType::String, value_dtype: DType::I64 }, "");
    let find = || steps.on(&table, "LookupTableFindV2", attrs! {}, r#"[["b", "z"]]; -1"#);
    let import =
        |entries| steps.on(&table, "LookupTableImportV2", attrs! {}, entries).map_err(|error| error.to_string());
    assert!(find().unwrap_err().message().contains("not initialized"));
    assert!(import(r#"["a", "a"]; [1, 2]"#).unwrap_err().contains("twice"));
    assert!(import(r#"["a", "b", "a"]; [1, 2, 1]"#).is_ok() && import(r#"["b", "a"]; [2, 1]"#).is_ok());
    assert!(import(r#"["c"]; [1]"#).unwrap_err().contains("already initialized"));
    assert_eq!(find(), Ok(tensors("[[2, -1]]")));
}

#[test]
fn a_mutable_table_reuses_what_was_removed() {
    let (steps, pairs) = (Steps::default(), Attr::Shape(Some(vec![2])));
    let types = attrs! { key_dtype: DType::I64, value_dtype: DType::I64, value_shape: pairs };
    let table = steps.make("MutableHashTableOfTensorsV2", types, "");
    let run = |op, inputs| steps.on(&table, op, attrs! {}, inputs).unwrap();
    run("LookupTableInsertV2", "[1, 2]; [[1, 1], [2, 2]]");
    run("LookupTableRemoveV2", "[1, 7]");
    run("LookupTableInsertV2", "[2, 3, 4]; [[5, 5], [3, 3], [4, 4]]");
    assert_eq!(run("LookupTableFindV2", "[1, 2, 3, 4]; [0, 9]"), tensors("[[0, 9], [5, 5], [3, 3], [4, 4]]"));
    assert_eq!(run("LookupTableSizeV2", ""), tensors("3"));
}

#[test]
fn a_scatter_cannot_grow_a_list_past_its_capacity() {
    let steps = Steps::default();
    let list = steps.make("EmptyTensorList", attrs! { element_dtype: DType::I64 }, "i32 [1]; i32 2");
    let scatter = |inputs| steps.run("TensorListScatterIntoExistingList", attrs! {}, Some(&list), inputs);
    assert!(scatter("[[7]]; i32 [1]").is_ok() && scatter("[[7]]; i32 [2]").is_err());
}

#[test]
fn a_list_is_a_value_whose_unset_items_are_zeros() {
    let (steps, ints) = (Steps::default(), || attrs! { element_dtype: DType::I64 });
    assert!(steps.run("TensorListReserve", ints(), None, "i32 [-1]; i32 [2]").is_err());
    let blank = steps.make("TensorListReserve", ints(), "i32 [-1]; i32 2");
    let set = steps.run("TensorListSetItem", attrs! {}, Some(&blank), "i32 1; [7, 8]").unwrap().remove(0);
    assert_eq!(steps.on(&set, "TensorListStack", ints(), "i32 -1"), Ok(tensors("[[0, 0], [7, 8]]")));
    assert!(steps.on(&blank, "TensorListStack", ints(), "i32 -1").unwrap_err().message().contains("not fully known"));
    assert!(steps.on(&set, "TensorListSetItem", attrs! {}, "i32 2; [7]").is_err());
    assert!(steps.on(&set, "TensorListSetItem", attrs! {}, "i32 0; 7").is_err());
}

#[test]
fn a_donated_list_is_changed_in_place() {
    let (steps, ints) = (Steps::default(), attrs! { element_dtype: DType::I64 });
    let list = steps.make("TensorListReserve", ints.clone(), "i32 -1; i32 100");
    let address = |list: &Value| list.object::<List>("a list").unwrap().items.as_ptr();
    let before = address(&list);
    let site = Site { def: find("TensorListSetItem").unwrap(), attrs: &ints, inputs: &[&Fact::UNKNOWN; 3] };
    let kernel = Setup { site, name: "set", environment: &steps.0, outputs_read: &[] }.prepare().unwrap();
    let (inputs, mut outputs) = ([Value::Dead, tensor("i32 3").into(), tensor("7").into()], Vec::new());
    let mut pool = BufferPool::default();
    let mut call = Call::new(Inputs::new(&inputs, &[0, 1, 2]), &mut outputs, &mut pool, &steps.0.threads);
    call.donate(list);
    kernel.run(&mut call).unwrap();
    assert_eq!(address(&outputs[0]), before);
    assert!(matches!(&outputs[0], Value::Variant(list) if Arc::strong_count(list) == 1));
}

#[test]
fn an_array_element_is_written_once_and_read_once() {
    let (steps, ints) = (Steps::default(), || attrs! { dtype: DType::I64 });
    let array = steps.make("TensorArrayV3", ints().with("dynamic_size", true), "i32 0");
    steps.on(&array, "TensorArrayScatterV3", attrs! {}, "i32 [1, 0]; [[1], [2]]; 0.0").unwrap();
    assert!(steps.on(&array, "TensorArrayWriteV3", attrs! {}, "i32 1; [3]; 0.0").is_err());
    assert_eq!(steps.on(&array, "TensorArrayConcatV3", ints(), "0.0"), Ok(tensors("[2, 1]; [1, 1]")));
    assert!(steps.on(&array, "TensorArrayReadV3", ints(), "i32 0; 0.0").unwrap_err().message().contains("cleared"));
}

#[test]
fn only_a_present_optional_has_a_value() {
    let (steps, ints) = (Steps::default(), || attrs! { output_types: [DType::I64] });
    let (some, none) = (steps.make("OptionalFromValue", attrs! {}, "[7]"), steps.make("OptionalNone", attrs! {}, ""));
    assert_eq!(steps.on(&some, "OptionalGetValue", ints(), ""), Ok(tensors("[7]")));
    assert_eq!(steps.on(&none, "OptionalHasValue", attrs! {}, ""), Ok(tensors("false")));
    assert!(steps.on(&none, "OptionalGetValue", ints(), "").is_err());
}

#[test]
fn a_list_holds_lists() {
    let (steps, lists) = (Steps::default(), || attrs! { element_dtype: DType::Variant });
    let inner = steps.make("TensorListFromTensor", attrs! {}, "[7, 8]; i32 -1");
    let empty = steps.make("EmptyTensorList", lists(), "i32 -1; i32 -1");
    let site = Site { def: find("TensorListPushBack").unwrap(), attrs: &lists(), inputs: &[&Fact::UNKNOWN; 2] };
    let push = Setup { site, name: "push", environment: &steps.0, outputs_read: &[] };
    assert!(push.evaluate(&[empty.clone(), tensor("1").into()]).is_err());
    let outer = push.evaluate(&[empty, inner]).unwrap().remove(0);
    let stacked = steps.run("TensorListStack", lists(), Some(&outer), "i32 -1").unwrap().remove(0);
    assert_eq!(steps.on(&stacked, "Shape", attrs! { T: DType::Variant }, ""), Ok(tensors("i32 [1]")));
    let popped = steps.run("TensorListPopBack", lists(), Some(&outer), "i32 -1").unwrap().remove(1);
    assert_eq!(
        steps.on(&popped, "TensorListStack", attrs! { element_dtype: DType::I64 }, "i32 -1"),
        Ok(tensors("[7, 8]"))
    );
}

#[test]
fn a_dense_table_tells_vector_keys_apart() {
    let steps = Steps::default();
    let table = steps.make("MutableDenseHashTableV2", attrs! { value_dtype: DType::I64 }, r#"["", ""]; ["", "-"]"#);
    let run = |op, inputs| steps.on(&table, op, attrs! {}, inputs);
    run("LookupTableInsertV2", r#"[["a', 'b", "c"], ["a", ""]]; [1, 2]"#).unwrap();
    assert_eq!(run("LookupTableFindV2", r#"[["a", "b', 'c"], ["a", ""]]; -1"#), Ok(tensors("[-1, 2]")));
    assert!(
        run("LookupTableFindV2", r#"[["", ""]]; -1"#).is_err() && run("LookupTableFindV2", r#"["a"]; -1"#).is_err()
    );
}

#[test]
fn the_oldest_arrays_pack_what_was_unpacked() {
    let (steps, ints) = (Steps::default(), || attrs! { dtype: DType::I64 });
    let array = steps.make("TensorArray", ints(), "i32 2");
    steps.on(&array, "TensorArrayUnpack", attrs! {}, "[[1], [2]]; 0.0").unwrap();
    assert_eq!(steps.on(&array, "TensorArraySizeV2", attrs! {}, "0.0"), Ok(tensors("i32 2")));
    assert_eq!(steps.on(&array, "TensorArrayPack", ints(), "0.0"), Ok(tensors("[[1], [2]]")));
}

#[test]
fn a_temporary_variable_counts_up_to_its_limit() {
    let (steps, ints) = (Steps::default(), || attrs! { T: DType::I64, limit: 2, var_name: "count" });
    let count = steps.make("TemporaryVariable", attrs! { dtype: DType::I64, shape: Attr::Shape(Some(vec![])) }, "");
    let next = || steps.on(&count, "CountUpTo", ints(), "");
    assert_eq!([next(), next()], [Ok(tensors("0")), Ok(tensors("1"))]);
    assert!(next().unwrap_err().message().contains("limit of 2"));
    assert_eq!(steps.on(&count, "DestroyTemporaryVariable", ints(), ""), Ok(tensors("2")));
}

#[test]
fn a_critical_section_is_open_again_once_its_lock_is_dropped() {
    let steps = Steps::default();
    let mutex = steps.make("MutexV2", attrs! {}, "");
    let enter = || steps.run("MutexLock", attrs! {}, Some(&mutex), "");
    let lock = enter().unwrap();
    assert!(enter().unwrap_err().message().contains("already inside"));
    std::thread::scope(|scope| {
        let waiting = scope.spawn(|| enter().map(drop));
        drop(lock);
        assert_eq!(waiting.join().unwrap(), Ok(()));
    });
}

#[test]
fn a_map_is_a_value() {
    let (steps, ints) = (Steps::default(), || attrs! { value_dtype: DType::I64 });
    let empty = steps.make("EmptyTensorMap", attrs! {}, "");
    let map = steps.run("TensorMapInsert", attrs! {}, Some(&empty), r#""a"; [1, 2]"#).unwrap().remove(0);
    assert_eq!(steps.on(&map, "TensorMapLookup", ints(), r#""a""#), Ok(tensors("[1, 2]")));
    assert!(steps.on(&empty, "TensorMapLookup", ints(), r#""a""#).unwrap_err().message().contains("no such key"));
}

#[test]
fn only_a_table_with_scalar_keys_proves_the_shape_of_a_lookup() {
    let shape_with = |reserved: &str| {
        let infer = |op, attrs: Attrs, inputs: &[&Fact]| {
            let mut outputs = [Fact::UNKNOWN];
            Site { def: find(op).unwrap(), attrs: &attrs, inputs }.infer(&mut outputs);
            outputs[0].clone()
        };
        let [reserved, keys, default] = [reserved, "[[1, 2]]", "0"].map(|text| Fact::of_constant(tensor(text).into()));
        let table = infer("MutableDenseHashTableV2", attrs! {}, &[&reserved, &reserved]);
        infer("LookupTableFindV2", attrs! {}, &[&table, &keys, &default]).static_shape()
    };
    assert_eq!(shape_with("-1").as_deref(), Some(&[1, 2][..]));
    assert_eq!(shape_with("[-1, -1]"), None);
}
