use skillpen_drivers::CgroupUse;
use skillpen_drivers::native::NativeDriver;
use skillpen_environments::HostPrograms;
use skillpen_sandbox::suite::Subject;

use crate::support::binary;

fn subject(cgroups: CgroupUse) -> Subject {
    let cache = tempfile::tempdir().unwrap();
    let python = HostPrograms::new(cache.path().into())
        .find(&["python3"], |_| true)
        .expect("the tests need python3");
    let driver = Box::new(NativeDriver::new(binary(), None, cgroups));
    Subject {
        driver,
        python: python.path.to_str().unwrap().to_owned(),
        host_paths: python.host_paths,
    }
}

/// With cgroups where this machine gives them. The interop suites demand them.
mod usual {
    use super::*;

    fn cgroups() -> CgroupUse {
        if std::env::var_os("SKILLPEN_TEST_REQUIRE_CGROUPS").is_some() {
            CgroupUse::Required
        } else {
            CgroupUse::Auto
        }
    }

    skillpen_sandbox::driver_suite!(subject(cgroups()));
}

mod watched {
    use super::*;

    skillpen_sandbox::driver_suite!(subject(CgroupUse::Off));
}
