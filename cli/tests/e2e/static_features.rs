//! `autophase` and `instcount` against CompilerGym's values for the same LLVM 10 bitcode.

use phasemill_schema::features::{AUTOPHASE, INSTCOUNT};
use serde_json::Value;

use crate::harness::{Home, fixtures};

#[test]
fn static_features_are_compilergyms() {
    let (home, mut differences) = (Home::new(), Vec::new());
    let recorded = home.read("fixtures/compilergym/features.jsonl");
    assert_eq!(recorded.lines().count(), fixtures("compilergym", ".bc").len());
    for line in recorded.lines() {
        let theirs: Value = serde_json::from_str(line).unwrap();
        let program = theirs["program"].as_str().unwrap();
        let ours = home.eval(&format!("fixtures/compilergym/{program} --observe autophase,instcount"));
        for (observation, names) in [("autophase", &AUTOPHASE[..]), ("instcount", &INSTCOUNT[..])] {
            let [ours, theirs] = [&ours, &theirs].map(|values| values[observation].as_array().unwrap());
            assert_eq!(ours.len(), theirs.len());
            let unequal =
                names.iter().zip(ours.iter().zip(theirs)).filter(|(_, (ours, theirs))| ours != theirs);
            differences.extend(
                unequal.map(|(name, (ours, theirs))| format!("{program}: {name} is {ours}, not {theirs}")),
            );
        }
    }
    assert!(differences.is_empty(), "{differences:#?}");
}
