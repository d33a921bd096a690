// SPDX-License-Identifier: GPL-2.0 OR BSD-2-Clause

//! Windows and fast registration.

use cxi_sim::proto::admin::*;
use cxi_sim::proto::code::{Command, HeaderKind, ReturnCode, Status};
use cxi_sim::proto::command::{DmaCommand, KeyCommand};
use cxi_sim::proto::layout::Layout;
use cxi_sim::proto::memory::Access;

use crate::bed::*;

const KEY: u64 = 0x4400;

/// Returns a BIND of the window, with `tag` in its key, to bytes 4 to 7 of `mr`.
fn bind(qp: &Qp, mr: &Mr, tag: u64) -> KeyCommand {
    let (lkey, addr) = (mr.create.lkey, mr.create.base + 4);
    KeyCommand {
        command: Command::Bind,
        eq: qp.index,
        access: Access::REMOTE_WRITE,
        lkey,
        addr,
        length: 4,
        match_bits: (KEY | tag) << 16,
        ..Default::default()
    }
}

/// Returns a WRITE through the window's key with `tag`.
fn write(qp: &Qp, from: &Mr, tag: u64, len: u32) -> [[u64; 8]; 1] {
    [DmaCommand {
        rdma: true,
        match_bits: (KEY | tag) << 16,
        ..qp.send(from, len)
    }
    .encode()]
}

#[test]
fn a_window_has_its_own_rights_range_and_key() {
    for (tag, len, code) in [
        (1, 4, ReturnCode::Ok),
        (1, 5, ReturnCode::AddrOutOfRange),
        (2, 4, ReturnCode::EntryNotFound),
    ] {
        let Link {
            mut bed,
            a,
            b,
            from,
            ..
        } = link(Transport::Rc, 8);
        let to = bed.register_with(b.job, 5, 16, |create| {
            create.access = Access::BIND | Access::LOCAL_WRITE
        });
        let window = bed.register_with(b.job, KEY, 0, |create| create.kind = MdKind::Window1);
        assert_eq!(bed.execute(&b, &[bind(&b, &to, 1).encode()]), DONE);
        bed.fill(&from, &[1; 8]);
        assert_eq!(bed.execute(&a, &write(&a, &from, tag, len)).1, code);
        assert_eq!(
            bed.contents(&to, 9),
            if code == ReturnCode::Ok {
                [0, 0, 0, 0, 1, 1, 1, 1, 0]
            } else {
                [0; 9]
            }
        );

        let clash = bed.describe(b.job, KEY | 0xff, 8);
        assert_eq!(bed.admin(1, clash.create), Err(AdminStatus::Exists));
        assert_eq!(
            bed.admin(1, MdDestroy { md: to.index() }),
            Err(AdminStatus::Busy)
        );
        bed.admin(1, MdDestroy { md: window.index() }).unwrap();
        bed.admin(1, MdDestroy { md: to.index() }).unwrap();
    }
}

#[test]
fn a_type_2_window_answers_on_its_own_pte_until_it_is_invalidated() {
    let Link {
        mut bed,
        a,
        b,
        from,
        to,
    } = link(Transport::Rc, 8);
    let (c, d) = bed.pair(a.job, b.job, Transport::Rc);
    bed.register_with(b.job, KEY, 0, |create| create.kind = MdKind::Window2);
    assert_eq!(bed.execute(&b, &[bind(&b, &to, 1).encode()]), DONE);
    assert_eq!(
        bed.execute(&d, &[bind(&d, &to, 2).encode()]),
        (Status::Bind, ReturnCode::ResourceBusy)
    );
    bed.modify(&d, PteState::Reset, PteAttributes::default());
    bed.connect(&c, &d);
    assert_eq!(
        bed.execute(&c, &write(&c, &from, 1, 4)).0,
        Status::RemoteAccess
    );
    assert_eq!(bed.execute(&a, &write(&a, &from, 1, 4)), DONE);
    bed.append(&b, b.receive(&to, 8));
    let send = DmaCommand {
        header_kind: HeaderKind::Invalidate,
        header_data: KEY | 1,
        ..a.send(&from, 0)
    };
    assert_eq!(bed.execute(&a, &[send.encode()]), DONE);
    assert_eq!(
        bed.execute(&a, &write(&a, &from, 1, 4)).0,
        Status::RemoteAccess
    );
}

#[test]
fn only_the_kernel_registers_fast() {
    let Link {
        mut bed,
        a,
        b,
        from,
        ..
    } = link(Transport::Rc, 8);
    let user = bed.describe(b.job, KEY, 8);
    for kind in [MdKind::FastReg, MdKind::Dma] {
        assert_eq!(
            bed.admin(
                1,
                MdCreate {
                    kind,
                    ..user.create
                }
            ),
            Err(AdminStatus::Denied)
        );
    }
    let kernel = bed.job_with(1, 42, true, TrafficClass::BestEffort);
    let (a, b) = bed.pair(a.job, kernel, Transport::Rc);
    let to = bed.register_with(kernel, KEY, 8, |create| create.kind = MdKind::FastReg);
    let register = KeyCommand {
        command: Command::Register,
        addr: to.create.table.root,
        offset: 24,
        page_shift: 12,
        ..bind(&b, &to, 3)
    };
    assert_eq!(bed.execute(&b, &[register.encode()]), DONE);
    bed.fill(&from, b"fast");
    assert_eq!(bed.execute(&a, &write(&a, &from, 3, 4)), DONE);
    assert_eq!(bed.contents(&to, 4), b"fast");
    assert_eq!(
        bed.execute(
            &b,
            &[KeyCommand {
                command: Command::Invalidate,
                ..register
            }
            .encode()]
        ),
        DONE
    );
    assert_eq!(
        bed.execute(&a, &write(&a, &from, 3, 4)).0,
        Status::RemoteAccess
    );
}
